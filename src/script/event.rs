//! What a run tells whoever shows or records its progress.

use std::time::Duration;

use super::checkpoint::{Checkpoint, Header};
use super::{Error, Step};

pub(crate) enum Event<'a> {
    /// The key is finished, so nothing runs.
    AlreadyFinished(&'a Header),
    /// `--restart` has given up this run.
    Abandoned(&'a Checkpoint),
    /// A resume is about to make TEMP tables again, which may take as long as it did the first time.
    Rebuilding,
    /// The run finishes this earlier one, which may have had nothing left to do but exit.
    Resuming(&'a Checkpoint),
    StepStarted(&'a Step),
    /// The step in hand has written `rows` so far, earlier runs' chunks included, and is this far
    /// from 0 to 1.
    Progress {
        rows: u64,
        fraction: Option<f64>,
    },
    /// A step or a chunk is about to commit `rows` more. A row limit may end the job here.
    Committing {
        rows: u64,
    },
    /// A step or a chunk has committed `rows` more.
    Committed {
        rows: u64,
    },
    StepDone {
        step: &'a Step,
        rows: u64,
        took: Duration,
    },
    /// The step was rolled back, but for its committed chunks. The error may be a stop.
    StepUndone {
        error: &'a Error,
    },
    Warning(&'a Error),
    /// The run is over with steps left. If it is not `resumable`, the next one starts afresh.
    Left {
        done: &'a [Step],
        left: &'a [Step],
        resumable: bool,
    },
}

pub(crate) trait Observer {
    fn notice(&mut self, event: &Event<'_>);
}
