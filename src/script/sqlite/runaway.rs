//! Stops a statement that is over the row limit by itself, which might never reach its commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rusqlite::Connection;
use rusqlite::hooks::Action;

use crate::end::{Job, Reason, Request, SqlError};
use crate::functions::Session;

const UNWATCHED: u64 = u64::MAX;

/// The limit, and the rows that the statement in hand may still change.
pub(super) struct Runaway(Option<(u64, Arc<AtomicU64>)>);

impl Runaway {
    pub fn install(
        connection: &mut Connection,
        job: &Job,
        max_rows: Option<u64>,
    ) -> rusqlite::Result<Self> {
        let Some(most) = max_rows else { return Ok(Self(None)) };
        let left = Arc::new(AtomicU64::new(UNWATCHED));
        let (job, counted) = (job.clone(), left.clone());
        connection.update_hook(Some(move |_: Action, _: &str, _: &str, _| {
            if counted.fetch_sub(1, Relaxed) == 0 && !job.is_ending() {
                end_over(most, &job);
            }
        }))?;
        Ok(Self(Some((most, left))))
    }

    pub fn limit(&self) -> Option<u64> {
        self.0.as_ref().map(|(most, _)| *most)
    }

    /// Ends the job for a statement that has written too many `rows` unseen.
    pub fn refuse_over(&self, rows: u64, session: &Session) -> Result<(), SqlError> {
        let Some(most) = self.limit().filter(|&most| rows > most) else { return Ok(()) };
        end_over(most, session.job());
        Err(session.stop_error())
    }

    /// Only the script's own statements are watched, not its checkpoints.
    pub fn watch(&self, on: bool) {
        if let Some((most, left)) = &self.0 {
            left.store(if on { *most } else { UNWATCHED }, Relaxed);
        }
    }
}

fn end_over(most: u64, job: &Job) {
    let note = Some(format!("more than {most} rows in one statement"));
    job.request_end(Request { note, ..Reason::RowLimit.into() });
}
