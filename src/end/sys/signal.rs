//! Signal dispositions and masks. All but [`with_all_blocked`] is async-signal-safe.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

/// What the system passes to a handler, which can only pass it on.
#[repr(transparent)]
pub(in crate::end) struct Info(*mut libc::siginfo_t);

#[repr(transparent)]
pub(in crate::end) struct Context(*mut c_void);

/// It must be async-signal-safe.
type Handler = extern "C" fn(c_int, Info, Context);

/// What a signal did when the system was asked.
#[derive(Clone)]
pub(in crate::end) struct Disposition {
    signal: c_int,
    action: libc::sigaction,
}

impl Disposition {
    pub fn of(signal: c_int) -> Self {
        // SAFETY: all zeroes is SIG_DFL, and with no new action the call only fills `action`.
        unsafe {
            let mut action = zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            Self { signal, action }
        }
    }

    pub fn is(&self, handler: Handler) -> bool {
        self.action.sa_sigaction == handler as libc::sighandler_t
    }

    pub fn acts_like(&self, other: &Self) -> bool {
        let manner = |action: &libc::sigaction| {
            (action.sa_sigaction, action.sa_flags & (libc::SA_SIGINFO | libc::SA_RESETHAND))
        };
        manner(&self.action) == manner(&other.action)
    }

    pub fn is_ignored(&self) -> bool {
        self.action.sa_sigaction == libc::SIG_IGN
    }

    /// A one-shot handler, which Node has by default, only tidies up and raises the signal again.
    pub fn is_handler(&self) -> bool {
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&self.action.sa_sigaction)
            && self.action.sa_flags & libc::SA_RESETHAND == 0
    }

    pub fn replace_with(&self, handler: Handler) {
        // Without SA_RESTART an idle sqlite3 shell takes the signal for the end of its input. A
        // host with a handler may count on EINTR, so its choice stands.
        let chosen = if self.is_handler() { self.action.sa_flags } else { libc::SA_RESTART };
        let mut action = self.action;
        action.sa_sigaction = handler as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | (chosen & libc::SA_RESTART);
        // SAFETY: the handler has the SA_SIGINFO signature.
        unsafe { libc::sigaction(self.signal, &action, null_mut()) };
    }

    /// Runs the handler, if this is one.
    pub fn call(&self, info: Info, context: Context) {
        let address = self.action.sa_sigaction;
        // SAFETY: the host installed this address as a handler, and its flags give the signature.
        unsafe {
            match (self.is_handler(), self.action.sa_flags & libc::SA_SIGINFO) {
                (false, _) => {}
                (true, 0) => transmute::<usize, extern "C" fn(c_int)>(address)(self.signal),
                (true, _) => transmute::<usize, Handler>(address)(self.signal, info, context),
            }
        }
    }

    pub fn restore_and_raise(&self) {
        // SAFETY: the action came from the system, and the set is filled before it is read.
        unsafe {
            let mut only = zeroed();
            libc::sigemptyset(&mut only);
            libc::sigaddset(&mut only, self.signal);
            libc::sigaction(self.signal, &self.action, null_mut());
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, null_mut());
            libc::raise(self.signal);
        }
    }
}

/// An atomic reference to a value that is never freed, and so can be read by a handler.
pub(in crate::end) struct Leaked<T>(AtomicPtr<T>);

impl<T: Sync + 'static> Leaked<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or was made from a static reference.
        unsafe { self.0.load(SeqCst).as_ref() }
    }

    /// Returns false and changes nothing unless the value is `old`.
    pub fn exchange(&self, old: Option<&'static T>, new: Option<&'static T>) -> bool {
        let pointer = |value: Option<&T>| value.map_or(ptr::null(), ptr::from_ref).cast_mut();
        self.0.compare_exchange(pointer(old), pointer(new), SeqCst, SeqCst).is_ok()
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
