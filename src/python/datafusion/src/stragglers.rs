//! The operators that still work on a batch after their query was stopped or abandoned.
//!
//! One that calls Python while the interpreter shuts down aborts the process, so the exit waits.
//! Their tasks cannot be seen from here. Instead one task of this module's sleeps for each of
//! DataFusion's threads, and at the exit they all meet, which they can only once no thread is busy.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::ffi::{Batches, Next, Node, Plan, Result, Stream, TaskContext};
use crate::lock;
use crate::workshop::Stock;

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A task that is cancelled cancels its own in turn, so some may be queued at the first meeting.
const MEETINGS: usize = 4;

struct RollCall {
    /// Keeps the attendants alive.
    tasks: Vec<Stream>,
    asleep: Vec<Waker>,
    give_up: Option<Instant>,
    arrivals: usize,
}

static ROLL_CALL: Mutex<RollCall> =
    Mutex::new(RollCall { tasks: Vec::new(), asleep: Vec::new(), give_up: None, arrivals: 0 });
static ARRIVED: Condvar = Condvar::new();

/// Must be called on DataFusion's runtime. The attendants give no rows, whatever `like` has.
pub fn post_attendants(stock: &'static Stock, like: &Plan) -> Result<()> {
    // As tokio counts its threads.
    let chosen = std::env::var("TOKIO_WORKER_THREADS").ok().and_then(|count| count.parse().ok());
    for _ in 0..chosen.unwrap_or(std::thread::available_parallelism().map_or(1, usize::from)) {
        let attendant = Plan::export(Attendant { meetings: 0 }, like.properties());
        let task = stock.buffered(attendant)?.execute(0, stock.spare_context())?;
        lock(&ROLL_CALL).tasks.push(task);
    }
    Ok(())
}

pub fn wait() {
    let asleep = {
        let mut call = lock(&ROLL_CALL);
        call.give_up = Some(Instant::now() + LONGEST_WAIT);
        std::mem::take(&mut call.asleep)
    };
    asleep.into_iter().for_each(Waker::wake);
    attend(lock(&ROLL_CALL), MEETINGS);
}

/// Blocks until all have come to that many meetings.
fn attend(call: MutexGuard<'_, RollCall>, meetings: usize) {
    let patience = call.give_up.map_or(Duration::ZERO, |it| it - Instant::now());
    let waited = ARRIVED
        .wait_timeout_while(call, patience, |call| call.arrivals < meetings * call.tasks.len());
    drop(waited.unwrap_or_else(PoisonError::into_inner));
}

#[derive(Clone)]
struct Attendant {
    meetings: usize,
}

impl Node for Attendant {
    fn name(&self) -> &str {
        "JobEndAttendant"
    }

    fn execute(&self, _: usize, _: TaskContext) -> Result<Box<dyn Batches>> {
        Ok(Box::new(self.clone()))
    }
}

impl Batches for Attendant {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        let mut call = lock(&ROLL_CALL);
        if call.give_up.is_none() {
            call.asleep.push(cx.waker().clone());
        } else if self.meetings < MEETINGS {
            self.meetings += 1;
            call.arrivals += 1;
            ARRIVED.notify_all();
            attend(call, self.meetings);
            cx.waker().wake_by_ref();
        }
        Ok(Poll::Pending)
    }
}
