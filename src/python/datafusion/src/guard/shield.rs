//! Reads an operator without letting its panic reach DataFusion's C interface, which would abort.
//!
//! The operator runs in a task of an exchange or a buffer, which turn a panic into an error. That
//! also frees the reader's thread to return at once, and dropping the stream cancels the task.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use super::streams::Input;
use crate::ffi::{Batches, Next, Plan, Result, Stream, TaskContext};
use crate::lock;
use crate::workshop::{EXCHANGE, Stock};

pub(super) enum Shield {
    /// The input is an exchange already.
    Own,
    /// Gives all partitions as one.
    Relay,
    /// As `Relay`, and each batch goes to whichever partition asks first.
    Pool(Mutex<Option<Handout>>),
    /// Keeps the partitions. Its batches count against the memory limit and cannot spill.
    Buffer,
}

impl Shield {
    pub fn pool() -> Self {
        Self::Pool(None.into())
    }

    pub fn keeping_partitions(input: &Plan) -> Self {
        if input.properties().partitions() == 1 { Self::Relay } else { Self::Buffer }
    }

    /// For another input, which a later rule may have changed.
    pub fn renewed(&self, input: &Plan) -> Self {
        match self {
            Self::Own if input.name() == EXCHANGE => Self::Own,
            Self::Pool(_) => Self::pool(),
            _ => Self::keeping_partitions(input),
        }
    }

    pub fn read(&self, input: &Plan, partition: usize, context: TaskContext) -> Result<Input> {
        let stock = Stock::get()?;
        Ok(match self {
            Self::Relay | Self::Buffer
                if !stock.has_threads() && input.properties().partitions() == 1 =>
            {
                Box::new(input.execute(0, context)?)
            }
            Self::Own => Box::new(input.execute(partition, context)?),
            Self::Relay => Box::new(relay(input, context)?),
            Self::Pool(handout) => Box::new(Handout::next(&mut lock(handout), input, context)?),
            Self::Buffer => {
                let buffer = stock.buffered(stock.deferred(input.clone())?)?;
                Box::new(Late { unstarted: Some((buffer, partition, context)), stream: None })
            }
        })
    }
}

/// Starts a buffer when it is first read. The partitions of a scan share its files, so one that
/// started before its turn would take rows out of their order.
struct Late {
    unstarted: Option<(Plan, usize, TaskContext)>,
    stream: Option<Stream>,
}

impl Batches for Late {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        if let Some((buffer, partition, context)) = self.unstarted.take() {
            self.stream = Some(buffer.execute(partition, context)?);
        }
        self.stream.as_mut().ok_or("the buffer did not start")?.poll_next(cx)
    }
}

/// An exchange starts its input with the context of its first stream, and takes its own batch size
/// and memory from the stream that is read. So the input has the session's, and batches pass whole.
fn relay(input: &Plan, context: TaskContext) -> Result<Stream> {
    let stock = Stock::get()?;
    let relay = stock.relayed(stock.deferred(input.clone())?)?;
    drop(relay.execute(0, context)?);
    relay.execute(0, stock.spare_context())
}

/// A pool that some partitions have yet to join.
pub(super) struct Handout {
    pool: Pool,
    left: usize,
}

impl Handout {
    fn next(current: &mut Option<Self>, input: &Plan, context: TaskContext) -> Result<Pool> {
        let Self { pool, left } = match current.take() {
            Some(handout) => handout,
            None => {
                let source = Arc::new(Mutex::new(Ok(Some(relay(input, context)?))));
                let pool = Pool { source, waiting: Arc::default() };
                Self { pool, left: input.properties().partitions() }
            }
        };
        *current = (left > 1).then(|| Self { pool: pool.clone(), left: left - 1 });
        Ok(pool)
    }
}

#[derive(Clone)]
struct Pool {
    /// Once it has ended or failed, every partition hears the same.
    source: Arc<Mutex<Result<Option<Stream>>>>,
    waiting: Arc<Waiting>,
}

#[derive(Default)]
struct Waiting(Mutex<Vec<Waker>>);

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        let wakers = std::mem::take(&mut *lock(&self.0));
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Batches for Pool {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        let mut source = lock(&self.source);
        let Some(stream) = source.as_mut().map_err(|error| error.clone())? else {
            return Ok(Poll::Ready(None));
        };
        lock(&self.waiting.0).push(cx.waker().clone());
        let next = stream.poll_next(&mut Context::from_waker(&self.waiting.clone().into()));
        match &next {
            Ok(Poll::Pending) => {}
            // Only a holder of `source` adds to the list, so the last is this partition's own.
            Ok(Poll::Ready(Some(_))) => drop(lock(&self.waiting.0).pop()),
            Ok(Poll::Ready(None)) | Err(_) => {
                *source = next.as_ref().map(|_| None).map_err(String::clone);
                self.waiting.wake_by_ref();
            }
        }
        next
    }
}
