//! The lock that keeps two runs off one checkpoint.
//!
//! It is a POSIX record lock, which dies with its process and which no forked child inherits. Such
//! a lock does not exclude its own process, so the held paths are kept here as well.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_64;

use crate::end::lock;
use crate::script::{Error, Kind};

static HELD: Mutex<Vec<(u32, PathBuf)>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub(crate) struct RunLock {
    /// What the checkpoint is kept with.
    pub data: PathBuf,
    held: (u32, PathBuf),
    file: Option<File>,
}

impl RunLock {
    /// Locks the job `name` in a file beside `data`, which need not exist.
    ///
    /// Gives `None` in a folder that cannot be written, where no checkpoint can be either.
    pub fn take(data: &Path, name: &str) -> Result<Option<Self>, Error> {
        let cannot = |cause| Error::failed(format!("cannot lock {}: {cause}", data.display()));
        let held = (std::process::id(), lock_path(data, name).map_err(cannot)?);
        let mut all = lock(&HELD);
        match if all.contains(&held) { Ok(None) } else { lock_file(&held.1) } {
            Ok(Some(file)) => {
                all.push(held.clone());
                Ok(Some(Self { data: data.into(), held, file: Some(file) }))
            }
            Ok(None) => Err(Error::new(
                Kind::AlreadyRunning,
                format!("{name} is already running on {}", data.display()),
            )),
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
                ) && !held.1.exists() =>
            {
                Ok(None)
            }
            Err(cause) => Err(cannot(cause)),
        }
    }

    /// The path for another file of the same job and data.
    pub fn sibling(&self, extension: &str) -> PathBuf {
        self.held.1.with_extension(extension)
    }
}

fn lock_path(data: &Path, name: &str) -> io::Result<PathBuf> {
    let data = data.canonicalize().or_else(|_| std::path::absolute(data))?;
    let folder = data.parent().unwrap_or(&data).canonicalize()?;
    let identity =
        [data.file_name().unwrap_or_default().as_encoded_bytes(), name.as_bytes()].join(&0);
    Ok(folder.join(format!(".jobend-{:016x}.lock", xxh3_64(&identity))))
}

fn lock_file(path: &Path) -> io::Result<Option<File>> {
    loop {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => return Ok(None),
            locked => locked?,
        }
        // The last holder removes the file, and a lock on a removed file excludes nobody.
        let inode = file.metadata()?.ino();
        if path.metadata().is_ok_and(|now| now.ino() == inode) {
            return Ok(Some(file));
        }
    }
}

impl Drop for RunLock {
    fn drop(&mut self) {
        let mut all = lock(&HELD);
        if self.held.0 == std::process::id() {
            let _ = fs::remove_file(&self.held.1);
        }
        self.file = None;
        all.retain(|held| *held != self.held);
    }
}
