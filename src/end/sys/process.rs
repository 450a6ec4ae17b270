//! Forks, programs, exits, processor time, and descriptors that are known only by number.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU8};
use std::time::Duration;

use rustix::fs::OFlags;

pub(in crate::end) fn pid() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}

pub(crate) fn at_fork(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) {
    // SAFETY: the three functions cannot unwind, and the extension is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Has `exit` call `hook` with the status, which only glibc tells. Later calls do nothing.
pub(in crate::end) fn at_exit(hook: fn(Option<c_int>)) {
    static HOOK: OnceLock<fn(Option<c_int>)> = OnceLock::new();
    if HOOK.set(hook).is_err() {
        return;
    }
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_void;
        unsafe extern "C" {
            fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        extern "C" fn exiting(status: c_int, _: *mut c_void) {
            HOOK.get().inspect(|hook| hook(Some(status)));
        }
        // SAFETY: the function cannot unwind, and the extension is never unloaded.
        unsafe { on_exit(exiting, std::ptr::null_mut()) };
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    {
        extern "C" fn exiting() {
            HOOK.get().inspect(|hook| hook(None));
        }
        // SAFETY: the function cannot unwind, and the extension is never unloaded.
        unsafe { libc::atexit(exiting) };
    }
}

pub(in crate::end) fn flush_c_streams() {
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Keeps the process from starting programs while it is closed.
///
/// Nothing portable can deny an `exec` for a while, but an environment that is too long fails it.
/// So this is an empty variable, whose terminator can be swapped for megabytes of padding.
pub(crate) struct ProgramGate(&'static [AtomicU8]);

impl ProgramGate {
    const NAME: &[u8] = b"JOBEND_STOPPED=";
    /// More than Linux takes in one variable with the largest pages, and macOS in all of them.
    const PADDING: usize = 2 << 20;

    /// No other thread may be using the environment.
    pub fn install() -> Self {
        // Zeroed pages take no memory until the gate first closes.
        let text = vec![0; Self::NAME.len() + Self::PADDING + 1].leak();
        text[..Self::NAME.len()].copy_from_slice(Self::NAME);
        let start = text.as_mut_ptr();
        // SAFETY: the text is never freed, and POSIX lets it change. Its last NUL is left alone.
        unsafe {
            libc::putenv(start.cast());
            Self(std::slice::from_raw_parts(start.add(Self::NAME.len()).cast(), Self::PADDING))
        }
    }

    pub fn close(&self) {
        if self.0[Self::PADDING - 1].load(SeqCst) == 0 {
            self.0[1..].iter().for_each(|byte| byte.store(b'1', Relaxed));
        }
        self.0[0].store(b'1', SeqCst);
    }

    pub fn open(&self) {
        self.0[0].store(0, SeqCst);
    }
}

/// Writes a byte to a socket that its owner keeps open. This is async-signal-safe, and on Linux it
/// leaves `errno` alone.
pub(in crate::end) fn ring(bell: RawFd) {
    if bell >= 0 {
        // SAFETY: the descriptor is open, and is borrowed for this one call.
        let bell = unsafe { BorrowedFd::borrow_raw(bell) };
        // A full socket means that a ring is coming already.
        let _ = rustix::io::write(bell, &[0]);
    }
}

/// The processor time of one thread, for others to read.
#[derive(Default)]
pub(crate) struct ThreadClock(AtomicI32);

impl ThreadClock {
    pub fn follow_this_thread(&self) {
        #[cfg(target_os = "linux")]
        {
            let mut clock = 0;
            // SAFETY: this thread is alive. A failure leaves the zero, which names no thread.
            unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
            self.0.store(clock, Relaxed);
        }
    }

    pub fn read(&self) -> Option<Duration> {
        Some(self.0.load(Relaxed)).filter(|&clock| clock != 0).and_then(|clock| read(clock as _))
    }
}

/// The processor time of all the process's threads but this one.
pub(in crate::end) fn time_of_other_threads() -> Option<Duration> {
    let own = read(libc::CLOCK_THREAD_CPUTIME_ID)?;
    Some(read(libc::CLOCK_PROCESS_CPUTIME_ID)?.saturating_sub(own))
}

/// rustix's counterpart looks for the vDSO by itself, which crashes a host under valgrind.
fn read(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills `time`, and fails for a thread that has gone.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// A file or pipe that the host has open for reading only. The host must not get to close it while
/// this value is in use.
pub(crate) struct Input(RawFd);

impl Input {
    /// Those among the first descriptors, but for the standard three.
    pub fn all() -> impl Iterator<Item = Self> {
        // SAFETY: F_GETFL only reads, and fails for a number that is not open.
        let flags = |number| u32::try_from(unsafe { libc::fcntl(number, libc::F_GETFL) });
        let reads = |flags| OFlags::from_bits_retain(flags) & OFlags::ACCMODE == OFlags::RDONLY;
        (3..64).filter(move |&number| flags(number).is_ok_and(reads)).map(Self)
    }

    /// A number that rises only when this process reads from it.
    pub fn progress(&self) -> i64 {
        // SAFETY: the descriptor is open, and both calls only read.
        let input = unsafe { BorrowedFd::borrow_raw(self.0) };
        let in_pipe = |_| rustix::io::ioctl_fionread(input).map(|unread| -(unread as i64));
        rustix::fs::tell(input).map(|offset| offset as i64).or_else(in_pipe).unwrap_or(0)
    }

    /// Makes the host's next read find the end of the file.
    pub fn cut_short(&self) {
        if let Ok(empty) = File::open("/dev/null") {
            // SAFETY: both are open, and the number stays the host's to close.
            unsafe { libc::dup2(empty.as_raw_fd(), self.0) };
        }
    }
}
