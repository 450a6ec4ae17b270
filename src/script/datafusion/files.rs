//! The files that finished steps have read and written, which a resume expects to find as they were.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::datafusion::output::{Transaction, overlap, relative, resolve};
use crate::script::Error;
use crate::script::checkpoint::{Input, cannot_resume};

/// A table up to this size is hashed, so that the same bytes fetched again still resume.
const HASHED_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Seen {
    Hashed(Input),
    Read(Print),
    Written(Print),
    /// The script itself has replaced it.
    Gone,
}

/// What a rename or a hard link leaves as it was.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Print(u64, i64, i64);

impl Print {
    fn of(file: &Metadata) -> Self {
        Self(file.len(), file.mtime(), file.mtime_nsec())
    }
}

/// Paths are relative to the checkpoint's folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Notes {
    files: BTreeMap<PathBuf, Seen>,
    /// The tables' locations that were read.
    listed: BTreeSet<PathBuf>,
}

impl Notes {
    pub fn extend(&mut self, later: Self) {
        self.files.extend(later.files);
        self.listed.extend(later.listed);
    }
}

pub(super) struct Watch {
    base: PathBuf,
    /// Of the finished steps.
    pub done: Notes,
    /// Of the step in hand.
    pub step: Notes,
}

impl Watch {
    pub fn new(base: &Path) -> Self {
        Self { base: base.to_owned(), done: Notes::default(), step: Notes::default() }
    }

    fn stored(&self, path: &Path) -> PathBuf {
        relative(&self.base, path)
    }

    fn real(&self, stored: &Path) -> PathBuf {
        let up = stored.iter().take_while(|name| *name == "..").count();
        let shared = self.base.ancestors().nth(up).unwrap_or(&self.base);
        shared.iter().chain(stored.iter().skip(up)).collect()
    }

    fn knows(&self, stored: &Path) -> bool {
        self.done.files.get(stored).is_some_and(|seen| *seen != Seen::Gone)
    }

    /// Notes the files of a table that a statement is about to read.
    pub async fn reading(
        &mut self,
        ctx: &SessionContext,
        table: &ListingTableUrl,
        job: &Job,
    ) -> Result<(), Error> {
        let files = list(ctx, table).await?;
        self.step.listed.insert(self.stored(&resolve(table.prefix())));
        let hashes = files.iter().map(|(_, size)| size).sum::<u64>() <= HASHED_BYTES;
        for (path, _) in files {
            let stored = self.stored(&path);
            if !self.knows(&stored) && !self.step.files.contains_key(&stored) {
                let seen = match fs::metadata(&path) {
                    Ok(file) if hashes && file.is_file() => Input::of(&path, job).map(Seen::Hashed),
                    found => found.map(|file| Seen::Read(Print::of(&file))),
                };
                job.check()?;
                let seen = seen.map_err(|cause| {
                    Error::failed(format!("cannot read {}: {cause}", path.display()))
                })?;
                self.step.files.insert(stored, seen);
            }
        }
        Ok(())
    }

    /// Notes what publishing `outputs` will change.
    pub fn publishing(&mut self, outputs: &Transaction) -> Result<(), Error> {
        for layer in outputs.layers() {
            let start = self.stored(&layer.target.path);
            let known = [&self.done, &self.step].into_iter().flat_map(|notes| {
                notes
                    .files
                    .range(start.clone()..)
                    .map(|(path, _)| path)
                    .take_while(|path| path.starts_with(&start))
            });
            let gone: Vec<_> =
                known.filter(|path| layer.hides(&self.real(path))).cloned().collect();
            self.step.files.extend(gone.into_iter().map(|path| (path, Seen::Gone)));
            for (published, staged) in layer.paths() {
                let file = fs::metadata(staged).map_err(Error::failed)?;
                self.step.files.insert(self.stored(&published), Seen::Written(Print::of(&file)));
            }
        }
        Ok(())
    }

    /// Whether finished steps have read or written anything at `location`.
    pub fn has_touched(&self, location: &Path) -> bool {
        self.done
            .listed
            .iter()
            .chain(self.done.files.keys())
            .any(|path| overlap(&self.real(path), location))
    }

    /// Refuses a resume over changed files. `needed` are the tables that are yet to be used.
    pub async fn verify(
        &self,
        ctx: &SessionContext,
        needed: &[ListingTableUrl],
    ) -> Result<(), Error> {
        let locations: Vec<_> = needed.iter().map(|table| resolve(table.prefix())).collect();
        for (stored, seen) in &self.done.files {
            let path = self.real(stored);
            let same = |print: &Print| fs::metadata(&path).map(|file| Print::of(&file) == *print);
            let (unchanged, verb) = match seen {
                Seen::Gone => continue,
                Seen::Hashed(input) => (input.is_unchanged(&path), "read"),
                Seen::Read(print) => (same(print), "read"),
                Seen::Written(print) => (same(print), "wrote"),
            };
            let change = match unchanged {
                Ok(true) => continue,
                Ok(false) => "has changed",
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    return Err(cannot_resume(format!(
                        "cannot read {} again: {cause}",
                        path.display()
                    )));
                }
                // Moving an input away once it is loaded is common.
                Err(_)
                    if verb == "read"
                        && !locations.iter().any(|location| path.starts_with(location)) =>
                {
                    continue;
                }
                Err(_) => "has been removed",
            };
            return Err(cannot_resume(format!(
                "{} {change} since a finished step {verb} it",
                path.display()
            )));
        }
        for (table, location) in needed.iter().zip(&locations) {
            if self.done.listed.contains(&self.stored(location))
                && let Some((path, _)) =
                    list(ctx, table).await?.iter().find(|(path, _)| !self.knows(&self.stored(path)))
            {
                return Err(cannot_resume(format!(
                    "{} has been added since a finished step read its folder",
                    path.display()
                )));
            }
        }
        Ok(())
    }
}

/// The published files of a table, with their sizes.
async fn list(ctx: &SessionContext, table: &ListingTableUrl) -> Result<Vec<(PathBuf, u64)>, Error> {
    let (state, store) = (ctx.state(), ctx.runtime_env().object_store(table)?);
    let files = table.list_all_files(&state, &*store, "").await?;
    // DataFusion passes over empty files, and our lock files are empty.
    let files = files.try_filter(|file| std::future::ready(file.size > 0));
    Ok(files.map_ok(|file| (resolve(&file.location), file.size)).try_collect().await?)
}
