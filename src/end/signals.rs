//! Turns signals into requests, in a process whose own handlers must go on working.
//!
//! The handler only stores to atomics, wakes the watcher and calls the handler that it displaced.
//! signal-hook cannot serve here: it installs its handler once, and hosts replace it afterwards.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32};
use std::sync::{Mutex, MutexGuard, Once};

use signal_hook::consts::{FORBIDDEN, SIGABRT, SIGBUS};
use signal_hook::low_level::signal_name;

use super::job::{State, WeakJob};
use super::{Job, Mode, SqlError, lock, watcher};

/// The classic signals; real-time ones are not supported.
const SIGNAL_COUNT: usize = 32;

/// A disposition that ours replaced. These are never freed, so the handler can always read them.
struct Displaced {
    action: libc::sigaction,
    older: *mut Displaced,
}

struct Slot {
    /// The process in which some job listens for this signal, or 0.
    pid: AtomicI32,
    /// The mode, as a level, to which the handler raises the process's job.
    level: AtomicU8,
    arrivals: AtomicU32,
    delivered: AtomicU32,
    repeat_is_immediate: AtomicBool,
    displaced: AtomicPtr<Displaced>,
    /// The displaced handler being called, which may well call ours in turn.
    calling: AtomicPtr<Displaced>,
}

static SLOTS: [Slot; SIGNAL_COUNT] = [const {
    Slot {
        pid: AtomicI32::new(0),
        level: AtomicU8::new(0),
        arrivals: AtomicU32::new(0),
        delivered: AtomicU32::new(0),
        repeat_is_immediate: AtomicBool::new(false),
        displaced: AtomicPtr::new(null_mut()),
        calling: AtomicPtr::new(null_mut()),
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

fn pid() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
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
    let ours = handle as *const () as libc::sighandler_t;
    for (signal, slot) in slots().filter(|(_, slot)| slot.pid.load(SeqCst) != 0) {
        let theirs = disposition(signal);
        if theirs.sa_sigaction == ours {
            continue;
        }
        let head = slot.displaced.load(SeqCst);
        // A host that sets the same handler again and again must not grow the list.
        if read(head).is_none_or(|head| head.action.sa_sigaction != theirs.sa_sigaction) {
            slot.displaced
                .store(Box::into_raw(Box::new(Displaced { action: theirs, older: head })), SeqCst);
        }
        // Without SA_RESTART an idle sqlite3 shell takes the signal for the end of its input. A
        // host with a handler may count on EINTR, so its choice stands.
        let restart =
            if is_handler(&theirs) { theirs.sa_flags & libc::SA_RESTART } else { libc::SA_RESTART };
        let mut action = theirs;
        action.sa_sigaction = ours;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | restart;
        // SAFETY: `handle` has the SA_SIGINFO signature and is async-signal-safe.
        unsafe { libc::sigaction(signal, &action, null_mut()) };
    }
}

fn disposition(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeroes is SIG_DFL, and with no new action the call only fills `action`.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn read(displaced: *mut Displaced) -> Option<&'static Displaced> {
    // SAFETY: these pointers are null or leaked boxes, which nobody changes.
    unsafe { displaced.as_ref() }
}

/// A one-shot handler, which Node has by default, only tidies up and raises the signal again.
fn is_handler(action: &libc::sigaction) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
        && action.sa_flags & libc::SA_RESETHAND == 0
}

fn displaced_action(signal: c_int) -> Option<&'static libc::sigaction> {
    Some(&read(SLOTS.get(signal as usize)?.displaced.load(SeqCst))?.action)
}

/// Whether the signal would have killed this process, had we not listened.
pub(super) fn is_fatal(signal: c_int) -> bool {
    displaced_action(signal)
        .is_some_and(|action| action.sa_sigaction != libc::SIG_IGN && !is_handler(action))
}

/// Whether the process was started with the signal ignored, as nohup does with SIGHUP.
#[cfg(feature = "cli")]
pub(crate) fn is_ignored(signal: c_int) -> bool {
    disposition(signal).sa_sigaction == libc::SIG_IGN
}

/// Makes a second arrival of the signal an immediate end, as people expect of Ctrl-C.
#[cfg(feature = "cli")]
pub(crate) fn escalate_on_repeat(signal: c_int) {
    SLOTS[signal as usize].repeat_is_immediate.store(true, SeqCst);
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(slot) = SLOTS.get(signal as usize) else { return };
    if slot.pid.load(SeqCst) == pid() {
        // Raised here, and not by the watcher, so that the very next statement sees it.
        if let (level @ 1.., Some(job)) = (slot.level.load(SeqCst), Job::process_if_made()) {
            RAISED_BY.store(signal, SeqCst);
            job.raise(level);
        }
        slot.arrivals.fetch_add(1, SeqCst);
        ring_watcher();
    } else if is_fatal(signal) {
        return raise_as_before(signal);
    }
    let outer = slot.calling.load(SeqCst);
    let next = read(outer).map_or_else(|| slot.displaced.load(SeqCst), |outer| outer.older);
    let Some(Displaced { action, .. }) = read(next).filter(|next| is_handler(&next.action)) else {
        return;
    };
    if slot.calling.compare_exchange(outer, next, SeqCst, SeqCst).is_err() {
        return;
    }
    type Plain = extern "C" fn(c_int);
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: the host installed this address as a handler, and its flags give the signature.
    unsafe {
        if action.sa_flags & libc::SA_SIGINFO == 0 {
            std::mem::transmute::<libc::sighandler_t, Plain>(action.sa_sigaction)(signal);
        } else {
            std::mem::transmute::<libc::sighandler_t, WithInfo>(action.sa_sigaction)(
                signal, info, context,
            );
        }
    }
    let _ = slot.calling.compare_exchange(next, outer, SeqCst, SeqCst);
}

/// Gives the signal back to the disposition that we displaced, and raises it.
pub(super) fn raise_as_before(signal: c_int) {
    let Some(action) = displaced_action(signal) else { return };
    // SAFETY: `action` came from the system, and all these calls are async-signal-safe.
    unsafe {
        let mut only = zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::sigaction(signal, action, null_mut());
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, null_mut());
        libc::raise(signal);
    }
}

/// Async-signal-safe, and on Linux it leaves `errno` alone.
pub(super) fn ring_watcher() {
    if let bell @ 0.. = watcher::BELL.load(SeqCst) {
        // SAFETY: the watcher keeps the descriptor open for as long as BELL holds it.
        let bell = unsafe { std::os::fd::BorrowedFd::borrow_raw(bell) };
        // A full socket means that the watcher has a ring coming already.
        let _ = rustix::io::write(bell, &[0]);
    }
}

pub(super) fn raised_by() -> Option<c_int> {
    Some(RAISED_BY.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Makes requests of the signals that have arrived. The watcher calls this each time it wakes.
pub(super) fn deliver() {
    for (signal, slot) in slots() {
        let arrivals = slot.arrivals.load(SeqCst);
        if slot.delivered.swap(arrivals, SeqCst) == arrivals {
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

/// A thread spawned inside `spawn` never takes a signal that the host meant for its own.
pub(crate) fn with_all_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are filled before they are read, and only this thread's mask changes.
    unsafe {
        let (mut all, mut before) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        spawned
    }
}

/// Our locks, held across a fork so that the child gets none from a thread that it lacks.
struct Frozen {
    listeners: MutexGuard<'static, Vec<Listener>>,
    job: Option<(&'static Job, MutexGuard<'static, State>)>,
    agenda: MutexGuard<'static, watcher::Agenda>,
}

thread_local! {
    static FROZEN: Cell<Option<Frozen>> = const { Cell::new(None) };
}

/// Arranges that a forked child starts with no end, no timers and nobody listening.
pub(super) fn handle_forks() {
    extern "C" fn before() {
        let _ = FROZEN.try_with(|frozen| {
            let listeners = lock(&LISTENERS);
            let job = Job::process_if_made().map(|job| (job, job.state()));
            frozen.set(Some(Frozen { listeners, job, agenda: watcher::freeze() }));
        });
    }
    extern "C" fn in_parent() {
        let _ = FROZEN.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        let Ok(Some(Frozen { mut listeners, job, mut agenda })) = FROZEN.try_with(Cell::take)
        else {
            return;
        };
        listeners.clear();
        agenda.forget_parent();
        drop(agenda);
        RAISED_BY.store(0, SeqCst);
        for slot in &SLOTS {
            slot.arrivals.store(0, SeqCst);
            slot.delivered.store(0, SeqCst);
        }
        if let Some((job, mut state)) = job {
            job.forget_parent(&mut state);
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the three functions cannot unwind, and the extension is never unloaded.
    REGISTERED.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}
