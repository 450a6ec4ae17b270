//! One target's new files, waiting in a hidden folder beside it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use datafusion::common::{Result, exec_err};
use url::Url;

use super::paths::{At, create_folder, entries, if_found, join, sync};
use super::scratch::Scratch;
use super::swap::{NEW, STAGE_PREFIX, Swap, copy_access};
use super::target::{Change, OUTPUT_PREFIX, Target};
use super::upload::FirstFailure;

#[derive(Debug)]
pub(super) struct Stage {
    pub target: Target,
    pub scratch: Scratch,
    pub failure: FirstFailure,
}

/// The files of a stage, by their path within the target. A single file has the empty path.
pub(super) type Files = BTreeSet<PathBuf>;

impl Stage {
    pub fn create(target: Target) -> Result<Self> {
        target.check()?;
        create_folder(target.parent())?;
        let scratch = Scratch::create(target.parent(), STAGE_PREFIX)?;
        let stage = Self { target, scratch, failure: FirstFailure::default() };
        if stage.target_is_mount_point()? {
            return exec_err!(
                "cannot write {} all or nothing: it is a mount point; name something inside a mounted folder",
                stage.target.path.display()
            );
        }
        if stage.target.change != Change::ReplaceFile {
            fs::create_dir(stage.root()).at(&stage.root())?;
        }
        Ok(stage)
    }

    fn target_is_mount_point(&self) -> io::Result<bool> {
        let Some(target) = if_found(fs::metadata(&self.target.path))?.filter(|it| it.is_dir())
        else {
            return Ok(false);
        };
        // A bind mount has its parent's device. Linux gives it away before it looks for the file.
        let probe = fs::rename(self.scratch.path().join("absent"), self.target.path.join("absent"));
        Ok(target.dev() != fs::metadata(self.scratch.path())?.dev()
            || probe.is_err_and(|error| error.kind() == ErrorKind::CrossesDevices))
    }

    /// If no file has been staged for a folder: its URL, and a name of DataFusion's kind for one.
    pub fn vacancy(&self) -> io::Result<Option<(Url, String)>> {
        if self.target.change != Change::ReplaceFolder || !entries(&self.root())?.is_empty() {
            return Ok(None);
        }
        let stem = format!("{:016x}_0", RandomState::new().hash_one(self.scratch.path()));
        Ok(Url::from_directory_path(&self.target.path).ok().map(|folder| (folder, stem)))
    }

    /// What will take the target's place.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join(NEW)
    }

    /// Where the file at `path` within the target is staged.
    pub fn file(&self, path: &Path) -> PathBuf {
        join(&self.root(), path)
    }

    /// Marks the files that a statement wrote as ours, and makes them durable.
    pub fn seal(&self) -> io::Result<Files> {
        let mut files = Files::new();
        match self.target.change {
            Change::ReplaceFile => self.seal_file(PathBuf::new(), &mut files)?,
            _ => self.seal_folder(Path::new(""), &mut files)?,
        }
        Ok(files)
    }

    fn seal_folder(&self, folder: &Path, files: &mut Files) -> io::Result<()> {
        for entry in entries(&self.file(folder))? {
            if entry.file_type()?.is_dir() {
                self.seal_folder(&folder.join(entry.file_name()), files)?;
            } else {
                let marked = folder.join(format!("{OUTPUT_PREFIX}{}", entry.file_name().display()));
                fs::rename(entry.path(), self.file(&marked)).at(&self.target.path)?;
                self.seal_file(marked, files)?;
            }
        }
        Ok(())
    }

    fn seal_file(&self, path: PathBuf, files: &mut Files) -> io::Result<()> {
        let durable = File::open(self.file(&path)).and_then(|file| {
            // DataFusion's caches tell versions apart by size and time, and the kernel's clock is coarse.
            file.set_modified(SystemTime::now())?;
            file.sync_all()
        });
        files.insert(path);
        durable.at(&self.target.path)
    }

    /// Moves in the files of a later statement that adds to the same folder: all of them or none.
    pub fn absorb(&self, later: &Stage, files: &Files) -> io::Result<()> {
        let moved = files.iter().try_for_each(|path| {
            let file = self.file(path);
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            fs::rename(later.file(path), file)
        });
        if moved.is_err() {
            for path in files {
                let _ = fs::remove_file(self.file(path));
            }
        }
        moved.at(&self.target.path)
    }

    /// Does all that can still fail harmlessly, and says how to publish.
    pub fn prepare(&self, files: &Files) -> Result<Swap> {
        self.target.check()?;
        let folders: BTreeSet<_> = files.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        for folder in folders {
            let published = join(&self.target.path, folder);
            if fs::symlink_metadata(&published).is_ok_and(|found| !found.is_dir()) {
                return exec_err!(
                    "cannot write into {}: it is a link or a file",
                    published.display()
                );
            }
            sync(&self.file(folder))?;
        }
        if self.target.change == Change::ReplaceFile {
            copy_access(&self.target.path, &self.root())?;
        }
        Ok(Swap::plan(&self.target, &self.root(), files.first().cloned())?)
    }
}
