//! Tells whether a file that a finished step read is still the same.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::end::Job;

/// Equal stamps mean the same file, untouched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub size: u64,
    inode: u64,
    /// The change time, which unlike the modification time cannot be set back.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            inode: metadata.ino(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub fn matches(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| Self::of(&metadata) == *self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Input {
    pub stamp: Stamp,
    /// XXH3 of the contents.
    pub hash: u64,
}

impl Input {
    /// Reads the file only if it has been touched, so the same bytes fetched again still pass.
    pub fn is_unchanged(&self, path: &Path) -> io::Result<bool> {
        let mut file = File::open(path)?;
        let stamp = Stamp::of(&file.metadata()?);
        if stamp == self.stamp || stamp.size != self.stamp.size {
            return Ok(stamp == self.stamp);
        }
        Ok(hash(&mut file, &Job::new())? == self.hash)
    }

    /// Reads the whole file, unless `job` is told to stop.
    #[cfg(feature = "datafusion")]
    pub fn of(path: &Path, job: &Job) -> io::Result<Self> {
        let mut file = File::open(path)?;
        Ok(Self { stamp: Stamp::of(&file.metadata()?), hash: hash(&mut file, job)? })
    }
}

fn hash(file: &mut File, job: &Job) -> io::Result<u64> {
    let (mut hash, mut block) = (Xxh3::new(), vec![0; 1 << 18]);
    while let length @ 1.. = file.read(&mut block)? {
        job.check().map_err(io::Error::other)?;
        hash.update(&block[..length]);
    }
    Ok(hash.digest())
}
