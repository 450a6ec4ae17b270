//! The process's one background thread. It sleeps until a timer is due or a signal has arrived.
//!
//! It keeps every deadline, so a task must never block. It starts on first use, and again in a
//! forked child, which inherits neither the thread nor the timers.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{fork, lock, signals, sys};

const STACK_BYTES: usize = 256 * 1024;

type Key = (Instant, u64);
type Task = Box<dyn FnOnce() + Send>;

pub(super) struct Agenda {
    tasks: BTreeMap<Key, Task>,
    next_id: u64,
    bell: Option<UnixStream>,
}

static AGENDA: Mutex<Agenda> =
    Mutex::new(Agenda { tasks: BTreeMap::new(), next_id: 0, bell: None });

/// The bell's descriptor, for the signal handler, which may take no lock.
static BELL: AtomicI32 = AtomicI32::new(-1);

/// A task that has yet to run. Dropping this cancels it.
#[must_use]
pub(crate) struct Timer(Key);

impl Timer {
    /// Lets the task run although nobody holds its timer.
    pub(crate) fn detach(self) {
        std::mem::forget(self);
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // The task may own timers, so it is dropped after the lock.
        let _task = lock(&AGENDA).tasks.remove(&self.0);
    }
}

/// Runs `task` on the watcher at `due`.
///
/// If the system has no thread to give, the task waits until a later call gets one.
pub(crate) fn at(due: Instant, task: impl FnOnce() + Send + 'static) -> Timer {
    fork::prepare();
    let mut agenda = lock(&AGENDA);
    agenda.next_id += 1;
    let key = (due, agenda.next_id);
    agenda.tasks.insert(key, Box::new(task));
    let is_next = agenda.tasks.first_key_value().is_some_and(|(first, _)| *first == key);
    if agenda.start().is_ok() && is_next {
        ring();
    }
    Timer(key)
}

/// Wakes the thread. This is async-signal-safe.
pub(super) fn ring() {
    sys::ring(BELL.load(Ordering::SeqCst));
}

/// Starts the thread, unless it runs already.
pub(super) fn start() -> io::Result<()> {
    fork::prepare();
    lock(&AGENDA).start()
}

pub(super) fn freeze() -> MutexGuard<'static, Agenda> {
    lock(&AGENDA)
}

impl Agenda {
    fn start(&mut self) -> io::Result<()> {
        if self.bell.is_some() {
            return Ok(());
        }
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        let thread = std::thread::Builder::new().name("jobend".into()).stack_size(STACK_BYTES);
        sys::with_all_blocked(|| thread.spawn(move || watch(ear)))?;
        BELL.store(bell.as_raw_fd(), Ordering::SeqCst);
        self.bell = Some(bell);
        Ok(())
    }

    /// Leaks the parent's tasks, because dropping them could run anybody's code.
    pub(super) fn forget_parent(&mut self) {
        BELL.store(-1, Ordering::SeqCst);
        self.bell = None;
        std::mem::forget(std::mem::take(&mut self.tasks));
    }
}

fn watch(mut ear: UnixStream) {
    loop {
        // A subscriber's panic must not cost the other jobs their deadlines.
        let _ = catch_unwind(signals::deliver);
        let next = match take_due() {
            Ok(task) => {
                let _ = catch_unwind(AssertUnwindSafe(task));
                continue;
            }
            Err(next) => next,
        };
        let wait = next.and_then(|due| Timespec::try_from(due - Instant::now()).ok());
        let _ = poll(&mut [PollFd::new(&ear, PollFlags::IN)], wait.as_ref());
        match ear.read(&mut [0; 64]) {
            Ok(1..) => {}
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) => {}
            // The host has closed our descriptors. Their numbers may be its own by now.
            Ok(0) | Err(_) => {
                BELL.store(-1, Ordering::SeqCst);
                std::mem::forget((ear, lock(&AGENDA).bell.take()));
                let _ = start();
                return;
            }
        }
    }
}

/// The first task if it is due, or else the time when it will be.
fn take_due() -> Result<Task, Option<Instant>> {
    match lock(&AGENDA).tasks.first_entry() {
        Some(entry) if entry.key().0 <= Instant::now() => Ok(entry.remove()),
        entry => Err(entry.map(|entry| entry.key().0)),
    }
}
