//! An output file that takes its target's place whole, or not at all.
//!
//! It is written beside the target under a fixed name, so the next run finds what a killed one
//! left, and finishes it or writes over it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::script::Error;
use crate::script::checkpoint::Stamp;

pub(super) struct Staged {
    target: PathBuf,
    path: PathBuf,
    file: BufWriter<File>,
    synced_length: u64,
    kept: bool,
    /// Whether a step has committed with this file open.
    pub committed: bool,
}

pub(super) fn cannot(path: &Path, cause: io::Error) -> Error {
    Error::failed(format!("cannot write {}: {cause}", path.display()))
}

fn staging_path(target: &Path) -> PathBuf {
    let hash =
        xxhash_rust::xxh3::xxh3_64(target.file_name().unwrap_or_default().as_encoded_bytes());
    target.with_file_name(format!(".jobend-{hash:016x}.part"))
}

impl Staged {
    pub fn create(target: PathBuf) -> Result<Self, Error> {
        Self::open(target.clone(), None).map_err(|cause| cannot(&target, cause))
    }

    /// Takes up the first `length` bytes of what an earlier run wrote.
    pub fn reopen(target: PathBuf, length: u64) -> io::Result<Self> {
        Self::open(target, Some(length))
    }

    fn open(target: PathBuf, earlier: Option<u64>) -> io::Result<Self> {
        let (path, length) = (staging_path(&target), earlier.unwrap_or(0));
        let mut file =
            File::options().write(true).create(earlier.is_none()).truncate(false).open(&path)?;
        // The name is checked again because the last holder may have published the file meanwhile.
        if file.try_lock().is_err() || !Stamp::of(&file.metadata()?).matches(&path) {
            return Err(io::Error::other("another run is writing it"));
        }
        if file.metadata()?.len() < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        file.set_len(length)?;
        file.seek(SeekFrom::End(0))?;
        if let Ok(yesterday) = target.metadata() {
            file.set_permissions(yesterday.permissions())?;
        }
        let file = BufWriter::with_capacity(1 << 16, file);
        Ok(Self {
            target,
            path,
            file,
            synced_length: length,
            kept: false,
            committed: earlier.is_some(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn target(&self) -> &Path {
        &self.target
    }

    /// The length so far.
    pub fn mark(&mut self, durably: bool) -> Result<u64, Error> {
        let mut mark = || {
            let length = self.file.stream_position()?;
            if durably && length > self.synced_length {
                self.file.get_ref().sync_data()?;
                self.synced_length = length;
            }
            Ok(length)
        };
        mark().map_err(|cause| cannot(&self.target, cause))
    }

    /// Puts the finished file on the disk.
    pub fn seal(&mut self) -> Result<Stamp, Error> {
        let sealed = self
            .file
            .flush()
            .and_then(|()| self.file.get_ref().sync_all())
            .and_then(|()| self.path.metadata());
        Ok(Stamp::of(&sealed.map_err(|cause| cannot(&self.target, cause))?))
    }

    pub fn keep(&mut self) {
        self.kept = true;
    }

    pub fn publish(mut self) -> Result<(), Error> {
        self.keep();
        rename(&self.path, &self.target)
    }

    /// Publishes the file that was sealed with `stamp`, if it is still waiting.
    pub fn mend(target: &Path, stamp: &Stamp) -> Result<(), Error> {
        let path = staging_path(target);
        if stamp.matches(&path) { rename(&path, target) } else { Ok(()) }
    }
}

fn rename(path: &Path, target: &Path) -> Result<(), Error> {
    fs::rename(path, target).map_err(|cause| cannot(target, cause))?;
    // Some file systems cannot sync a folder, and the rename stands either way.
    let _ = File::open(target.parent().unwrap_or(target)).and_then(|folder| folder.sync_all());
    Ok(())
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}
