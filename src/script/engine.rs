//! What the runner needs of a SQL engine.

use std::any::Any;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Header, Record, RunLock};
use super::console::Sink;
use super::text::Statement;
use super::{Error, Script, Step};
use crate::functions::Session;

/// One session, for one pass over a script.
///
/// The runner calls `saved`, then `forget` or `resume`. For each finished step it calls `replay`
/// on every statement and then `replayed`, and after the last of them `verify`. Each further step
/// is `begin`, `execute` for every statement, and `commit` or `rollback`. Last comes `finish`,
/// or `suspend` and perhaps the `on end` step.
pub(super) trait Engine: Any {
    fn session(&self) -> &Arc<Session>;

    /// The job's unfinished checkpoints, and that of `key` even if it is finished.
    fn saved(&mut self, key: Option<&str>) -> Result<Vec<Checkpoint>, Error>;

    /// Refuses what can only be judged once it is known that `done` steps are finished.
    fn vet(&mut self, _script: &Script, _done: usize) -> Result<(), Error> {
        Ok(())
    }

    fn forget(&mut self, checkpoint: &Checkpoint) -> Result<(), Error>;

    /// Makes `checkpoint` the one that further steps add to.
    fn resume(&mut self, checkpoint: &Checkpoint) -> Result<(), Error>;

    /// Runs statement `index` (from 0) of a finished step again, if the session needs it.
    fn replay(&mut self, record: &Record, index: usize, statement: &Statement)
    -> Result<(), Error>;

    fn replayed(&mut self, record: &Record) -> Result<(), Error>;

    /// Refuses if the rebuilt session differs from the old one in a way that matters.
    /// `is_needed` tells whether what is left of the script mentions a name.
    fn verify(&mut self, records: &[Record], is_needed: &dyn Fn(&str) -> bool)
    -> Result<(), Error>;

    fn begin(&mut self, step: &Step) -> Result<(), Error>;

    /// Gives the number of rows written. BEGIN and COMMIT inside a step do not come here.
    fn execute(&mut self, statement: &Statement, results: &mut dyn Sink) -> Result<u64, Error>;

    /// Commits the step together with its record, to which the engine adds `session`. The `on end`
    /// step has none. The record of a step that wrote no file may wait for the next that does.
    fn commit(&mut self, checkpoint: Option<(&Header, Record)>) -> Result<(), Error>;

    fn rollback(&mut self);

    /// The run is over with steps left. Saves waiting records if that is quick, and says whether
    /// there is a checkpoint to resume from.
    fn suspend(&mut self, header: &Header) -> bool;

    /// Every step is done. Keeps the header if it has a key, and removes the rest. This must work
    /// with an end pending.
    fn finish(&mut self, header: &Header) -> Result<(), Error>;

    /// A receipt is left beside it as a keyless run finishes.
    fn lock(&self) -> Option<&RunLock>;

    /// Whether the run has left a mark that running it again would leave twice.
    fn has_checkpoint(&self, header: &Header) -> bool;
}
