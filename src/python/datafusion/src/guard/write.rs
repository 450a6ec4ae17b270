//! Keeps a stopped write from publishing what it has.
//!
//! When the input of a file sink fails, DataFusion finishes the files in hand and only then returns
//! the error, so a short but valid file replaces yesterday's. Here the sink never hears of it. Its
//! input goes silent and the error goes round it, to the node above, which drops the sink with its
//! files unfinished. A sink whose input has ended can no longer be stopped.

use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use atomic_waker::AtomicWaker;

use super::streams::{Exit, Input};
use crate::ffi::{Batches, Next, Result};
use crate::lock;

/// Joins the two nodes around one sink.
#[derive(Default)]
pub(super) struct Gate(Mutex<Arc<Bypass>>);

/// The way round the sink, for one execution.
#[derive(Default)]
struct Bypass {
    error: OnceLock<String>,
    above: AtomicWaker,
}

impl Gate {
    /// `start` executes the sink, which executes its feed.
    pub fn sink(&self, start: impl FnOnce() -> Result<Input>) -> Result<Sink> {
        let bypass = Arc::<Bypass>::default();
        *lock(&self.0) = bypass.clone();
        Ok(Sink { sink: start()?, bypass })
    }

    pub fn feed(&self, input: Exit) -> Feed {
        Feed { input: Some(input), bypass: lock(&self.0).clone() }
    }
}

pub(super) struct Feed {
    input: Option<Exit>,
    bypass: Arc<Bypass>,
}

impl Batches for Feed {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        let Some(input) = &mut self.input else { return Ok(Poll::Pending) };
        input.poll_next(cx).or_else(|error| {
            self.bypass.error.get_or_init(|| error);
            self.bypass.above.wake();
            self.input = None;
            Ok(Poll::Pending)
        })
    }
}

pub(super) struct Sink {
    sink: Input,
    bypass: Arc<Bypass>,
}

impl Batches for Sink {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        self.bypass.above.register(cx.waker());
        match self.bypass.error.get() {
            Some(error) => Err(error.clone()),
            None => self.sink.poll_next(cx),
        }
    }
}
