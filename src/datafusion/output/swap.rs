//! Puts one stage in its target's place with a single rename.
//!
//! A folder is exchanged with its replacement, into which all that must stay has been hard-linked.
//! [`Swap::apply`] can be killed at any point and run again.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::paths::{At, entries, if_found, join, sync};
use super::scratch::{is_named, lock};
use super::target::{Change, Target, is_earlier_output, is_partition};

pub(super) const STAGE_PREFIX: &str = ".jobend-stage-";
/// Within a stage: the new file or folder, and after an exchange the old folder.
pub(super) const NEW: &str = "new";
/// Within a stage: the old folder, where the file system cannot exchange.
const OLD: &str = "old";
/// Beside a target: held while a folder is swapped, so that concurrent inserts take turns.
const TURN: &str = ".jobend-turn";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Swap {
    /// The target's name in the folder that holds the stage.
    name: PathBuf,
    change: Change,
    /// The least part of the target that takes in all the new files.
    part: PathBuf,
    /// One of the new files. Once it has left the stage, the rename has happened.
    witness: Option<PathBuf>,
}

impl Swap {
    pub fn plan(target: &Target, new: &Path, witness: Option<PathBuf>) -> io::Result<Self> {
        let mut part = PathBuf::new();
        while target.change == Change::AddToFolder && target.path.join(&part).is_dir() {
            match entries(&new.join(&part))?.as_slice() {
                [only] => part.push(only.file_name()),
                _ => break,
            }
        }
        let name = target.path.file_name().unwrap_or_default().into();
        Ok(Self { name, change: target.change, part, witness })
    }

    pub fn apply(&self, stage: &Path) -> io::Result<()> {
        let parent = stage.parent().unwrap_or(stage);
        let to = join(&parent.join(&self.name), &self.part);
        if self.change == Change::ReplaceFile {
            if_found(fs::rename(stage.join(NEW), &to)).at(&to)?;
        } else {
            let turn = parent.join(TURN);
            let _held = loop {
                if let Some(held) = lock(&turn)? {
                    break held;
                }
                fs::metadata(parent).at(parent)?;
            };
            let swapped = self.swap_folder(stage, &to).at(&to);
            fs::remove_file(&turn).at(&turn)?;
            swapped?;
        }
        sync(to.parent().unwrap_or(parent))
    }

    fn swap_folder(&self, stage: &Path, to: &Path) -> io::Result<()> {
        let (from, old) = (join(&stage.join(NEW), &self.part), stage.join(OLD));
        let top = Path::new("");
        let waiting = match &self.witness {
            Some(file) => stage.join(NEW).join(file).exists(),
            None if self.change == Change::AddToFolder => from.exists() && !to.exists(),
            None => from.exists() && !holds_output(&from, top)?,
        };
        if waiting && !to.exists() {
            fs::rename(&from, to)?;
        } else if waiting {
            // Without hard links, an insert's files are moved in one by one below.
            let linked = self.link_kept(to, &from, top);
            if linked.is_ok() || self.change == Change::ReplaceFolder {
                exchange(&from, to, &old)?;
            }
        }
        for left in [from, old] {
            self.move_kept(&left, to, top)?;
        }
        Ok(())
    }

    fn keeps(&self, file: &Path) -> bool {
        self.change == Change::AddToFolder || !is_earlier_output(file)
    }

    /// Gives the folder `new` all that stays of `old`. Both are at `within` in the target.
    fn link_kept(&self, old: &Path, new: &Path, within: &Path) -> io::Result<()> {
        copy_access(old, new)?;
        for entry in entries(old)? {
            let name = entry.file_name();
            let (link, within) = (new.join(&name), within.join(&name));
            if !entry.file_type()?.is_dir() {
                if self.keeps(&within) {
                    or_exists(fs::hard_link(entry.path(), link))?;
                }
            } else if !is_named(&name, STAGE_PREFIX) {
                or_exists(fs::create_dir(&link))?;
                self.link_kept(&entry.path(), &link, &within)?;
                if self.is_spent(&within) && entries(&link)?.is_empty() {
                    fs::remove_dir(&link)?;
                }
            }
        }
        sync(new)
    }

    /// Moves to `to` whatever must stay and is only in `left`: it came late, or could not be linked.
    fn move_kept(&self, left: &Path, to: &Path, within: &Path) -> io::Result<()> {
        let mut moved = false;
        for entry in entries(left)? {
            let name = entry.file_name();
            let (place, within) = (to.join(&name), within.join(&name));
            let (is_folder, vacant) = (entry.file_type()?.is_dir(), !fs::exists(&place)?);
            if is_folder && (!vacant || self.is_spent(&within)) {
                self.move_kept(&entry.path(), &place, &within)?;
            } else if vacant && (is_folder || self.keeps(&within)) {
                fs::create_dir_all(to)?;
                fs::rename(entry.path(), place)?;
                moved = true;
            }
        }
        if moved { sync(to) } else { Ok(()) }
    }

    /// Whether a folder is a partition of the output that is being replaced.
    fn is_spent(&self, folder: &Path) -> bool {
        self.change == Change::ReplaceFolder && folder.iter().all(is_partition)
    }
}

fn exchange(new: &Path, published: &Path, old: &Path) -> io::Result<()> {
    match renameat_with(CWD, new, CWD, published, RenameFlags::EXCHANGE) {
        // NFS, for one, cannot exchange. There the target is missing between two renames.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
            fs::rename(published, old)?;
            fs::rename(new, published)
        }
        result => Ok(result?),
    }
}

fn holds_output(folder: &Path, within: &Path) -> io::Result<bool> {
    for entry in entries(folder)? {
        let within = within.join(entry.file_name());
        let is_folder = entry.file_type()?.is_dir();
        if is_earlier_output(&within) || (is_folder && holds_output(&entry.path(), &within)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn or_exists(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

/// Keeps a private output private, and a shared one shared, when it is replaced.
pub(super) fn copy_access(old: &Path, new: &Path) -> io::Result<()> {
    let Some(old) = if_found(fs::metadata(old)).at(old)? else {
        return Ok(());
    };
    // Only root may give a file away, and only a member may pick its group.
    let _ = std::os::unix::fs::chown(new, Some(old.uid()), Some(old.gid()))
        .or_else(|_| std::os::unix::fs::chown(new, None, Some(old.gid())));
    fs::set_permissions(new, old.permissions()).at(new)
}
