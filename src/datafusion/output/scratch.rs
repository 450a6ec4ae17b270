//! Temporary folders that a later run can tell from everybody else's, and from those still in use.
//!
//! A scratch folder has a fixed prefix and a random name, belongs to this user, and holds a file
//! that its process keeps locked. The kernel drops the lock however the process dies.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::paths::{At, entries, if_found};

const LOCK: &str = "jobend.lock";
const RANDOM_LETTERS: usize = 12;

/// Waits for the lock on a file, creating it. `None` if its last holder removed it or its folder.
pub(super) fn lock(path: &Path) -> io::Result<Option<File>> {
    let opened = File::options().append(true).create(true).open(path);
    let Some(file) = if_found(opened).at(path)? else {
        return Ok(None);
    };
    file.lock().at(path)?;
    let held = file.metadata()?.ino();
    let named = if_found(fs::metadata(path)).at(path)?;
    Ok(named.is_some_and(|named| named.ino() == held).then_some(file))
}

/// A locked temporary folder, removed on drop.
#[derive(Debug)]
pub(super) struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        // A sweep may take a new folder in the instant before it is locked.
        loop {
            let path = tempfile::Builder::new()
                .prefix(prefix)
                .rand_bytes(RANDOM_LETTERS)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)?
                .keep();
            if let Some(scratch) = Self::take_over(&path)? {
                return Ok(scratch);
            }
        }
    }

    /// Waits until the folder is free and takes it. `None` if it is gone.
    pub fn take_over(path: &Path) -> io::Result<Option<Self>> {
        let held = lock(&path.join(LOCK))?;
        Ok(held.map(|_lock| Self { path: path.to_owned(), _lock }))
    }

    /// This user's scratch folders in `parent`, in use or not.
    pub fn list(parent: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
        let user = rustix::process::geteuid().as_raw();
        let ours = entries(parent)?.into_iter().filter(|entry| {
            is_named(&entry.file_name(), prefix)
                && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
        });
        Ok(ours.map(|entry| entry.path()).collect())
    }

    /// Takes the folder if its process is dead.
    pub fn if_abandoned(path: PathBuf) -> io::Result<Option<Self>> {
        let opened = File::options().append(true).open(path.join(LOCK));
        let Some(file) = if_found(opened).at(&path)? else {
            // Ours only if it is empty, which is when this succeeds.
            let _ = fs::remove_dir(&path);
            return Ok(None);
        };
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { path, _lock: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at(&path),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn lock_file(&self) -> PathBuf {
        self.path.join(LOCK)
    }

    /// The lock file goes last, so that a kill in the middle leaves a folder that is known as ours.
    fn remove(&self) -> io::Result<()> {
        if self.path.join(KEEP).exists() {
            return Ok(());
        }
        for entry in entries(&self.path)? {
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if entry.file_name() != LOCK {
                fs::remove_file(entry.path())?;
            }
        }
        fs::remove_file(self.lock_file())?;
        fs::remove_dir(&self.path)
    }
}

/// While a scratch folder holds a file of this name, dropping it removes nothing.
pub(super) const KEEP: &str = "intent";

impl Drop for Scratch {
    fn drop(&mut self) {
        // A stopped writer's last rename can land in the middle of the first attempt.
        // What both leave is swept by the next run.
        let _ = self.remove().or_else(|error| match error.kind() {
            ErrorKind::DirectoryNotEmpty | ErrorKind::NotFound => self.remove(),
            _ => Err(error),
        });
    }
}

/// Whether `name` is that of a scratch folder with this prefix.
pub(super) fn is_named(name: &OsStr, prefix: &str) -> bool {
    let random = name.to_str().and_then(|name| name.strip_prefix(prefix));
    random.is_some_and(|random| {
        random.len() == RANDOM_LETTERS && random.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}
