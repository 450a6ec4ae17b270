//! Who is alive: each run holds a POSIX record lock on one byte of `alive.lock`.
//!
//! The kernel drops such a lock when its process dies, keeps it while the process is busy or
//! stopped, and does not pass it to a forked child. Pids and clocks play no part.
//!
//! Record locks have two traps. Closing any descriptor of the file drops all of the process's
//! locks, so the file is opened once and never closed. And a process cannot see its own locks, so
//! probes use open file description locks, which conflict with them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;
use std::{io, mem, process, thread};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_SETLK, F_UNLCK, F_WRLCK};

use crate::end::lock;

/// The offset of a locked byte. It is random, so it is never used twice.
pub(super) type Token = i64;

type Wake = Box<dyn FnOnce() + Send>;

/// Open lock files, by device and inode.
static FILES: Mutex<BTreeMap<(u64, u64), &'static File>> = Mutex::new(BTreeMap::new());
/// Who wants to hear of each release, by pid: a forked child has none of the parent's threads.
static WATCHES: Mutex<BTreeMap<(u32, Token), BTreeMap<Token, Wake>>> = Mutex::new(BTreeMap::new());

pub(super) fn random() -> Token {
    let bits = RandomState::new().hash_one((process::id(), std::time::SystemTime::now()));
    (bits >> (u64::BITS + 2 - libc::off_t::BITS)) as Token
}

#[derive(Clone, Copy)]
pub(super) struct Locks(&'static File);

impl Locks {
    pub(super) fn open(home: &Path) -> io::Result<Self> {
        Self::of_file(&home.join("alive.lock"), true)
    }

    fn of_file(path: &Path, create: bool) -> io::Result<Self> {
        let mut files = lock(&FILES);
        let known = fs::metadata(path).ok().and_then(|m| files.get(&(m.dev(), m.ino())));
        if let Some(file) = known {
            return Ok(Self(file));
        }
        let mut options = File::options();
        let writable = options.read(true).write(true).create(create).mode(0o600).open(path);
        // On a read-only disk it is still possible to look.
        let file = writable.or_else(|error| File::open(path).map_err(|_| error))?;
        let file = &*Box::leak(Box::new(file));
        let meta = file.metadata()?;
        files.insert((meta.dev(), meta.ino()), file);
        Ok(Self(file))
    }

    pub(super) fn hold(self) -> io::Result<Held> {
        let token = random();
        self.control(F_SETLK, F_WRLCK, token)?;
        Ok(Held { locks: self, token })
    }

    /// In doubt a run is alive: taking a live one for dead would let its twin start.
    pub(super) fn is_held(self, token: Token) -> bool {
        !matches!(self.control(F_OFD_GETLK, F_RDLCK, token), Ok(lock) if i64::from(lock.l_type) == i64::from(F_UNLCK))
    }

    /// The process that holds the lock, by its number here. One in another container may have none.
    pub(super) fn holder(self, token: Token) -> Option<u32> {
        let pid = self.control(F_OFD_GETLK, F_RDLCK, token).ok()?.l_pid;
        pid.try_into().ok().filter(|&pid| pid > 0)
    }

    /// Calls `wake` once the lock is free. A later call by the same `listener` replaces it.
    ///
    /// A wait for a lock cannot be cancelled, so one thread per lock serves all who ask.
    pub(super) fn watch(self, token: Token, listener: Token, wake: Wake) -> io::Result<()> {
        let key = (process::id(), token);
        let mut watches = lock(&WATCHES);
        if !watches.contains_key(&key) {
            super::spawn("jobend-watch", move || {
                while self.control(F_OFD_SETLKW, F_RDLCK, token).is_err() && self.is_held(token) {
                    thread::sleep(std::time::Duration::from_millis(20));
                }
                let _ = self.control(F_OFD_SETLK, F_UNLCK, token);
                let wakes = lock(&WATCHES).remove(&key).unwrap_or_default();
                wakes.into_values().for_each(|wake| wake());
            })?;
        }
        watches.entry(key).or_default().insert(listener, wake);
        Ok(())
    }

    /// Returns the lock as the call left it.
    fn control(
        self,
        command: libc::c_int,
        kind: impl Into<i64>,
        token: Token,
    ) -> io::Result<libc::flock> {
        // SAFETY: `flock` is plain data, for which all zeroes is a valid value.
        let mut lock: libc::flock = unsafe { mem::zeroed() };
        lock.l_type = kind.into() as _;
        lock.l_whence = libc::SEEK_SET as _;
        lock.l_start = token as _;
        lock.l_len = 1;
        // SAFETY: the descriptor is never closed, and these commands take a `flock` pointer.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock),
        }
    }
}

/// Tells SQLite that the index of a write-ahead log is in use, as an open connection would.
///
/// Otherwise each of a job's connections would rebuild it and say so to the host's log callback,
/// from a thread and at a time that the host does not expect. Call it while one is open.
pub(super) fn keep_wal_index(index: &Path) {
    /// The byte on which SQLite's WAL format has every user of the index hold a read lock.
    const IN_USE: Token = 128;
    let _ =
        Locks::of_file(index, false).and_then(|file| file.control(F_OFD_SETLK, F_RDLCK, IN_USE));
}

/// Drops what `listener` asked to hear of.
pub(super) fn unwatch(listener: Token) {
    for wakes in lock(&WATCHES).values_mut() {
        wakes.remove(&listener);
    }
}

/// A lock of this process.
pub(super) struct Held {
    locks: Locks,
    pub(super) token: Token,
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = self.locks.control(F_SETLK, F_UNLCK, self.token);
    }
}
