//! Waiting for an end, from a thread or from a future on any runtime.

use std::future::{Future, poll_fn};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::end::{End, Job, Mode, duration, lock};

impl Job {
    /// Blocks until an end is pending.
    pub fn wait(&self) -> End {
        loop {
            if let Some(end) = self.wait_timeout(duration::LONGEST) {
                return end;
            }
        }
    }

    /// Blocks until an end is pending, or returns `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<End> {
        let until = Instant::now() + timeout.min(duration::LONGEST);
        let mut state = self.state();
        loop {
            let (end, left) = (self.end_in(&mut state), until - Instant::now());
            if end.is_some() || left.is_zero() {
                return end;
            }
            state =
                self.0.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Resolves once an end is pending, in any mode.
    pub fn ending(&self) -> impl Future<Output = End> + Send + Unpin + use<> {
        self.reaches(Mode::Quiesce)
    }

    /// Resolves once the work in hand should stop: at a controlled or an immediate end.
    pub fn stopped(&self) -> impl Future<Output = End> + Send + Unpin + use<> {
        self.reaches(Mode::Controlled)
    }

    pub(crate) fn reaches(&self, mode: Mode) -> impl Future<Output = End> + Send + Unpin + use<> {
        let job = self.clone();
        let waker = Arc::new(Mutex::new(Waker::noop().clone()));
        let mut subscription = None;
        poll_fn(move |context| {
            lock(&waker).clone_from(context.waker());
            subscription.get_or_insert_with(|| {
                let waker = waker.clone();
                job.on_change(move |_| {
                    let waker = lock(&waker).clone();
                    waker.wake();
                })
            });
            job.end().filter(|end| end.mode >= mode).map_or(Poll::Pending, Poll::Ready)
        })
    }
}
