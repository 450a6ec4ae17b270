//! Tells the next run that a keyless one was killed between closing its checkpoint and its exit.
//!
//! Whoever started that run saw it die, and will start it again, while nothing in the database says
//! any longer that the work is done. So a file beside the run lock says so, from just before the
//! checkpoint closes to just before the process exits.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Pass;
use crate::script::checkpoint::{
    self, FORMAT_VERSION, Header, Input, RunLock, STALE_AFTER, Unfinished,
};

/// Drop it as late as can be, which removes the file.
pub(crate) struct Receipt {
    path: PathBuf,
    /// Locked, so that the receipt of a run that is still alive counts for nothing.
    file: File,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    /// With the format's version.
    header: Header,
    finished_at: u64,
    work: Fingerprint,
    inputs: BTreeMap<String, Input>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Fingerprint {
    script: u64,
    /// The inode of the data and its time of birth, which differ once it has been made anew.
    data: (u64, Option<SystemTime>),
}

impl Pass<'_> {
    /// A key has its own row to say that it is finished, and `--repeat` never finishes.
    fn receipt_lock(&self) -> Option<&RunLock> {
        self.engine.lock().filter(|_| self.header.key.is_none() && self.options.repeat.is_none())
    }

    fn fingerprint(&self, lock: &RunLock) -> Option<Fingerprint> {
        let hashes = self.script.steps.iter().map(|step| step.hash.to_le_bytes());
        let data = lock.data.metadata().ok()?;
        Some(Fingerprint {
            script: hashes.fold(0, |all, step| xxh3_64_with_seed(&step, all)),
            data: (data.ino(), data.created().ok()),
        })
    }

    /// A receipt that cannot be written is done without, since the work stands either way.
    pub(super) fn leave_receipt(&self) -> Option<Receipt> {
        let lock = self.receipt_lock().filter(|_| self.engine.has_checkpoint(&self.header))?;
        let contents = Contents {
            header: self.header.clone(),
            finished_at: checkpoint::now(),
            work: self.fingerprint(lock)?,
            inputs: self.inputs.clone(),
        };
        Receipt::write(lock.sibling("done"), &contents).ok()
    }

    /// The killed run that has done this very work, if there is one. Any other's receipt is removed.
    pub(super) fn take_receipt(&self, is_afresh: bool) -> Option<(Header, Receipt)> {
        let lock = self.receipt_lock()?;
        let (receipt, earlier) = Receipt::read(lock.sibling("done"))?;
        let age = Duration::from_secs(checkpoint::now().saturating_sub(earlier.finished_at));
        let is_wanted = match self.options.unfinished {
            Unfinished::ResumeIfSame => age <= STALE_AFTER,
            Unfinished::Resume => true,
            Unfinished::Restart => false,
        };
        // As on a resume, an input may have been moved away.
        let is_kept =
            |(path, input): (&String, &Input)| input.is_unchanged(Path::new(path)).unwrap_or(true);
        let is_same = is_afresh
            && is_wanted
            && earlier.header.version == FORMAT_VERSION
            && earlier.header.params == self.header.params
            && Some(earlier.work) == self.fingerprint(lock)
            && earlier.inputs.iter().all(is_kept);
        is_same.then_some((earlier.header, receipt))
    }
}

impl Receipt {
    fn write(path: PathBuf, contents: &Contents) -> io::Result<Self> {
        // The last run may still hold its own.
        let _ = fs::remove_file(&path);
        let mut receipt = Self { file: File::create_new(&path)?, path };
        receipt.file.try_lock()?;
        receipt.file.write_all(&serde_json::to_vec(contents)?)?;
        Ok(receipt)
    }

    fn read(path: PathBuf) -> Option<(Self, Contents)> {
        let file = File::open(&path).ok().filter(|file| file.try_lock().is_ok())?;
        // Its run may have removed it and let go of it just now.
        let receipt = Some(Self { path, file }).filter(Self::is_in_place)?;
        let contents = serde_json::from_reader(io::BufReader::new(&receipt.file)).ok()?;
        Some((receipt, contents))
    }

    fn is_in_place(&self) -> bool {
        matches!((self.file.metadata(), self.path.metadata()), (Ok(ours), Ok(there)) if ours.ino() == there.ino())
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
