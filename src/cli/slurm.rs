//! Keeping the deadline of a Slurm allocation.

use std::time::{Duration, Instant};

use super::report::Failure;
use crate::end::{Job, Reason, Request, duration, watcher};
use crate::registry::{Moment, inherited};

/// Requests a controlled end whose deadline is the end of the Slurm allocation.
pub(super) fn keep_deadline(job: &'static Job) -> Result<(), Failure> {
    let Some(end_time) = inherited::count("SLURM_JOB_END_TIME")?.filter(|&time| time > 0) else {
        return Ok(());
    };
    let left =
        Moment(0).plus(Duration::from_secs(end_time)).since(Moment::now()).min(duration::LONGEST);
    let grace = job.config("grace").and_then(|text| duration::parse(&text)).unwrap_or_default();
    let delay = grace.min(left / 2);
    let note = Some("the Slurm allocation is about to end".into());
    let request = Request {
        delay: Some(delay.max(Duration::from_secs(1))),
        note,
        ..Reason::TimeLimit.into()
    };
    watcher::at(Instant::now() + (left - delay), move || {
        job.request_end(request);
    })
    .detach();
    Ok(())
}
