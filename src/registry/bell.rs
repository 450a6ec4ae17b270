//! How a run is told to look at the registry: a byte written to its FIFO.
//!
//! A ring carries no message, so a stray or repeated one is harmless. Each run has a folder, with
//! one FIFO for each process in the run. Unlike sockets, FIFOs have no short limit on their path.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::alive::{Token, random};

pub(super) const FOLDERS: &str = "bells";
const OWNER: &str = "owner";
const FROM_OUTSIDE: u8 = b'r';
const FROM_INSIDE: u8 = b'w';

pub(super) fn folder(home: &Path, bell: Token) -> PathBuf {
    home.join(FOLDERS).join(bell.to_string())
}

/// Rings every process of these runs. One that is gone has nothing to hear.
pub(super) fn ring(home: &Path, bells: &[Token]) {
    let ring = |fifo: &Path| drop(open(fifo).and_then(|mut fifo| fifo.write(&[FROM_OUTSIDE])));
    // Owners come first: on a machine that they keep busy, each one rung leaves more time for us.
    bells.iter().for_each(|&bell| ring(&folder(home, bell).join(OWNER)));
    for entry in bells.iter().flat_map(|&bell| fs::read_dir(folder(home, bell))).flatten().flatten()
    {
        if entry.file_name() != OWNER && entry.file_type().is_ok_and(|kind| kind.is_fifo()) {
            ring(&entry.path());
        }
    }
}

/// Holding both ends means that opening never blocks and writing never raises SIGPIPE.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub(super) struct Bell {
    fifo: File,
    inode: u64,
    path: PathBuf,
}

impl Bell {
    pub(super) fn hang(home: &Path, bell: Token, is_owner: bool) -> io::Result<Self> {
        let folder = folder(home, bell);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let path = folder.join(if is_owner { OWNER.into() } else { random().to_string() });
        let c_path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: `c_path` is a C string that outlives the call.
        if unsafe { libc::mkfifo(c_path.as_ptr(), 0o600) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let fifo = open(&path)?;
        Ok(Self { inode: fifo.metadata()?.ino(), fifo, path })
    }

    /// Wakes the thread in `wait`, from this process.
    pub(super) fn nudge(&self) {
        if self.is_ours() {
            let _ = (&self.fifo).write(&[FROM_INSIDE]);
        }
    }

    /// Sleeps until a ring, a nudge or the timeout. True after a ring.
    pub(super) fn wait(&self, timeout: Duration) -> bool {
        let _ = poll(
            &mut [PollFd::new(&self.fifo, PollFlags::IN)],
            Timespec::try_from(timeout).ok().as_ref(),
        );
        if !self.is_ours() {
            std::thread::sleep(timeout.min(Duration::from_secs(1)));
            return true;
        }
        let mut bytes = [0; 4096];
        (&self.fifo).read(&mut bytes).is_ok_and(|count| bytes[..count].contains(&FROM_OUTSIDE))
    }

    /// A host that makes itself a daemon may close our descriptor, and reuse its number.
    fn is_ours(&self) -> bool {
        self.fifo
            .metadata()
            .is_ok_and(|meta| meta.file_type().is_fifo() && meta.ino() == self.inode)
    }

    pub(super) fn take_down(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
