//! Turns signals into requests, in a process whose own handlers must go on working.
//!
//! The handler only stores to atomics, wakes the watcher and calls the handler that it displaced.
//! signal-hook cannot serve here: it installs its handler once, and hosts replace it afterwards.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32};
use std::sync::{Mutex, MutexGuard};

use signal_hook::consts::{FORBIDDEN, SIGABRT, SIGBUS};
use signal_hook::low_level::signal_name;

use super::job::WeakJob;
pub(crate) use super::sys::with_all_blocked;
use super::sys::{Context, Disposition, Info, Leaked, pid};
use super::{Job, Mode, SqlError, lock, watcher};

/// The classic signals; real-time ones are not supported.
const SIGNAL_COUNT: usize = 32;

/// A disposition that ours replaced. These are never freed, so the handler can always read them.
struct Displaced {
    disposition: Disposition,
    older: Option<&'static Displaced>,
}

struct Slot {
    /// The process in which some job listens for this signal, or 0.
    pid: AtomicI32,
    /// The mode, as a level, to which the handler raises the process's job.
    level: AtomicU8,
    arrivals: AtomicU32,
    delivered: AtomicU32,
    repeat_is_immediate: AtomicBool,
    displaced: Leaked<Displaced>,
    /// The displaced handler being called, which may well call ours in turn.
    calling: Leaked<Displaced>,
}

static SLOTS: [Slot; SIGNAL_COUNT] = [const {
    Slot {
        pid: AtomicI32::new(0),
        level: AtomicU8::new(0),
        arrivals: AtomicU32::new(0),
        delivered: AtomicU32::new(0),
        repeat_is_immediate: AtomicBool::new(false),
        displaced: Leaked::none(),
        calling: Leaked::none(),
    }
}; SIGNAL_COUNT];

/// The last signal for which the handler raised the process's job, or 0.
static RAISED_BY: AtomicI32 = AtomicI32::new(0);

struct Listener {
    job: WeakJob,
    signals: Vec<c_int>,
}

static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());

fn slots() -> impl Iterator<Item = (c_int, &'static Slot)> {
    (0..).zip(&SLOTS).skip(1)
}

pub(crate) fn name(signal: c_int) -> String {
    signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// Reads `TERM`, `SIGTERM` or `15`.
pub(crate) fn parse(text: &str) -> Result<c_int, SqlError> {
    let word = text.trim().to_ascii_uppercase();
    let full = format!("SIG{}", word.trim_start_matches("SIG"));
    slots()
        .map(|(signal, _)| signal)
        .filter(|signal| !FORBIDDEN.contains(signal) && ![SIGABRT, SIGBUS].contains(signal))
        .find(|&signal| signal_name(signal) == Some(&full) || word.parse() == Ok(signal))
        .ok_or_else(|| {
            SqlError::invalid(format!(
                "'{}' is not a signal that can end a job, such as TERM, INT, HUP or USR1",
                text.escape_debug()
            ))
        })
}

/// Makes exactly these signals end `job`. One that no job wants any more acts as it did before.
pub(super) fn listen(job: &Job, signals: Vec<c_int>, mode: Mode) -> Result<(), SqlError> {
    watcher::start().map_err(|error| SqlError::system("start a thread", error))?;
    let mut listeners = lock(&LISTENERS);
    if job.is_process() {
        for (signal, slot) in slots() {
            slot.level.store(if signals.contains(&signal) { mode as u8 } else { 0 }, SeqCst);
        }
    }
    listeners.retain(|listener| !listener.job.is(job) && !listener.job.is_gone());
    listeners.push(Listener { job: job.downgrade(), signals });
    for (signal, slot) in slots() {
        let wanted = listeners.iter().any(|listener| listener.signals.contains(&signal));
        slot.pid.store(if wanted { pid() } else { 0 }, SeqCst);
    }
    install_all(&listeners);
    Ok(())
}

/// Puts our handler back in front of any that the host has installed since.
///
/// Not after a signal: the host may be restoring the default in order to die of it.
pub(super) fn reclaim() {
    if slots().all(|(_, slot)| slot.arrivals.load(SeqCst) == 0) {
        install_all(&lock(&LISTENERS));
    }
}

fn install_all(_one_at_a_time: &MutexGuard<'_, Vec<Listener>>) {
    for (signal, slot) in slots().filter(|(_, slot)| slot.pid.load(SeqCst) != 0) {
        let (theirs, older) = (Disposition::of(signal), slot.displaced.get());
        if theirs.is(handle) {
            continue;
        }
        // A host that sets the same handler again and again must not grow the list.
        if older.is_none_or(|older| !older.disposition.acts_like(&theirs)) {
            let newest = Box::new(Displaced { disposition: theirs.clone(), older });
            slot.displaced.exchange(older, Some(Box::leak(newest)));
        }
        theirs.replace_with(handle);
    }
}

fn displaced(signal: c_int) -> Option<&'static Disposition> {
    Some(&SLOTS.get(signal as usize)?.displaced.get()?.disposition)
}

/// Whether the signal would have killed this process, had we not listened.
pub(super) fn is_fatal(signal: c_int) -> bool {
    displaced(signal).is_some_and(|theirs| !theirs.is_ignored() && !theirs.is_handler())
}

/// Whether the process was started with the signal ignored, as nohup does with SIGHUP.
#[cfg(feature = "cli")]
pub(crate) fn is_ignored(signal: c_int) -> bool {
    Disposition::of(signal).is_ignored()
}

/// Makes a second arrival of the signal an immediate end, as people expect of Ctrl-C.
#[cfg(feature = "cli")]
pub(crate) fn escalate_on_repeat(signal: c_int) {
    SLOTS[signal as usize].repeat_is_immediate.store(true, SeqCst);
}

extern "C" fn handle(signal: c_int, info: Info, context: Context) {
    let Some(slot) = SLOTS.get(signal as usize) else { return };
    if slot.pid.load(SeqCst) == pid() {
        // Raised here, and not by the watcher, so that the very next statement sees it.
        if let (level @ 1.., Some(job)) = (slot.level.load(SeqCst), Job::process_if_made()) {
            RAISED_BY.store(signal, SeqCst);
            job.raise(level);
        }
        slot.arrivals.fetch_add(1, SeqCst);
        watcher::ring();
    } else if is_fatal(signal) {
        return raise_as_before(signal);
    }
    let outer = slot.calling.get();
    let next = outer.map_or_else(|| slot.displaced.get(), |outer| outer.older);
    if let Some(Displaced { disposition, .. }) = next
        && slot.calling.exchange(outer, next)
    {
        disposition.call(info, context);
        slot.calling.exchange(next, outer);
    }
}

/// Gives the signal back to the disposition that we displaced, and raises it.
pub(super) fn raise_as_before(signal: c_int) {
    displaced(signal).inspect(|theirs| theirs.restore_and_raise());
}

pub(super) fn raised_by() -> Option<c_int> {
    Some(RAISED_BY.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Acts as if `signal` had never arrived, provided that it did and no other has.
pub(super) fn forget_if_alone(signal: c_int) -> bool {
    let is_alone = slots().all(|(each, slot)| (slot.arrivals.load(SeqCst) > 0) == (each == signal));
    if is_alone && RAISED_BY.compare_exchange(signal, 0, SeqCst, SeqCst).is_ok() {
        SLOTS[signal as usize].arrivals.store(0, SeqCst);
        SLOTS[signal as usize].delivered.store(0, SeqCst);
        return true;
    }
    false
}

/// Makes requests of the signals that have arrived. The watcher calls this each time it wakes.
pub(super) fn deliver() {
    for (signal, slot) in slots() {
        let arrivals = slot.arrivals.load(SeqCst);
        if slot.delivered.swap(arrivals, SeqCst) == arrivals || arrivals == 0 {
            continue;
        }
        let jobs: Vec<Job> = lock(&LISTENERS)
            .iter()
            .filter(|listener| listener.signals.contains(&signal))
            .filter_map(|listener| listener.job.upgrade())
            .collect();
        for job in jobs {
            job.signalled(signal, arrivals > 1 && slot.repeat_is_immediate.load(SeqCst));
        }
    }
}

/// Keeps the listeners from changing during a fork.
pub(super) struct Frozen(MutexGuard<'static, Vec<Listener>>);

pub(super) fn freeze() -> Frozen {
    Frozen(lock(&LISTENERS))
}

impl Frozen {
    pub(super) fn forget_parent(mut self) {
        self.0.clear();
        RAISED_BY.store(0, SeqCst);
        for slot in &SLOTS {
            slot.arrivals.store(0, SeqCst);
            slot.delivered.store(0, SeqCst);
        }
    }
}
