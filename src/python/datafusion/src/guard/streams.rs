//! The checks on a stream of batches.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use atomic_waker::AtomicWaker;

use crate::ffi::{Batches, Next, Result, Slices};
use crate::jobend::{Owned, Statement};
use crate::pace::Pace;

pub(super) type Input = Box<dyn Batches>;

pub(super) struct Checked {
    input: Input,
    statement: Arc<Statement>,
}

impl Checked {
    pub fn new(input: Input, statement: &Arc<Statement>) -> Self {
        Self { input, statement: statement.clone() }
    }
}

impl Batches for Checked {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        self.statement.check()?;
        let next = self.input.poll_next(cx)?;
        // SQL that asks about the end may have cut its result short, which must not pass as whole.
        self.statement.check()?;
        Ok(next)
    }
}

/// Is woken by an end while its input waits.
pub(super) struct Exit {
    input: Checked,
    waker: Arc<AtomicWaker>,
    alarm: Option<Owned>,
}

impl Exit {
    pub fn new(input: Checked) -> Self {
        Self { input, waker: Arc::default(), alarm: None }
    }
}

impl Batches for Exit {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        let next = self.input.poll_next(cx)?;
        if next.is_pending() {
            let Self { input, waker, alarm } = self;
            alarm.get_or_insert_with(|| {
                let waker = waker.clone();
                input.statement.set_alarm(move || waker.wake())
            });
            waker.register(cx.waker());
            input.statement.check()?;
        }
        Ok(next)
    }
}

/// Feeds a join as many rows at a time as it gets through in some milliseconds.
pub(super) struct Paced {
    input: Input,
    pace: Arc<Pace>,
    rest: Option<Slices>,
    /// How many rows the join has in hand, and since when.
    given: Option<(usize, Instant)>,
}

impl Paced {
    pub fn new(input: Input, pace: &Arc<Pace>) -> Self {
        Self { input, pace: pace.clone(), rest: None, given: None }
    }
}

impl Batches for Paced {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        if let Some((rows, since)) = self.given.take() {
            self.pace.record(rows, since.elapsed().as_nanos() as u64);
        }
        let rows = self.pace.rows();
        let batch = match self.rest.as_mut().filter(|rest| !rest.is_empty()) {
            Some(rest) => rest.take(rows)?,
            None => {
                self.rest = None;
                match self.input.poll_next(cx)? {
                    Poll::Ready(Some(batch)) if batch.rows() <= rows => batch,
                    Poll::Ready(Some(batch)) => {
                        self.rest.insert(batch.into_slices()?).take(rows)?
                    }
                    other => return Ok(other),
                }
            }
        };
        self.given = Some((batch.rows(), Instant::now()));
        Ok(Poll::Ready(Some(batch)))
    }
}
