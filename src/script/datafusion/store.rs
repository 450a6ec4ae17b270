//! A job's checkpoints, in a hidden folder beside its outputs or under `--state`.
//!
//! | file | holds |
//! |---|---|
//! | `run` | the unfinished run's header and first records; without it the `run-*` files are litter |
//! | `run-<id>-<step>` | further records, up to that step |
//! | `run-<id>-<step>-<n>.arrows` | rows or a schema of one of the session's tables |
//! | `key-<hash>` | the header of a finished key |

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::outputs::Places;
use crate::datafusion::output::{
    At, STATE_PREFIX, create_folder, decode, encode, entries, if_found, recover, sync,
};
use crate::script::Error;
use crate::script::checkpoint::{Checkpoint, FORMAT_VERSION, Header, Record, RunLock};

const RUN: &str = "run";

#[derive(Serialize, Deserialize)]
struct Entry {
    header: Header,
    records: Vec<Record>,
}

pub(super) struct Store {
    pub folder: PathBuf,
    pub lock: Option<RunLock>,
}

impl Store {
    /// Takes the run lock in the first of the homes that knows the job, or else in the first.
    pub fn open(Places { homes, outputs }: &Places, name: &str) -> Result<Option<Self>, Error> {
        let readable: String = name.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
        let own = format!("{STATE_PREFIX}{readable}-{:016x}", xxh3_64(name.as_bytes()));
        let Some(home) = homes.iter().find(|home| home.join(&own).exists()).or(homes.first())
        else {
            return Ok(None);
        };
        create_folder(home).map_err(cannot_keep)?;
        let folder = home.canonicalize().at(home).map_err(cannot_keep)?.join(own);
        let mut store = Self { lock: RunLock::take(&folder, name)?, folder };
        // The folder goes when a run finishes, so a receipt is tied to the one above it.
        store.lock.iter_mut().for_each(|lock| _ = lock.data.pop());
        // The checkpoint is published with the outputs, so this finishes a step that died midway.
        recover(&store.folder).map_err(Error::failed)?;
        let parents: BTreeSet<_> = outputs.iter().filter_map(|output| output.parent()).collect();
        parents.iter().try_for_each(recover).map_err(Error::failed)?;
        Ok(Some(store))
    }

    pub fn load(&self, key: Option<&str>) -> Result<Vec<Checkpoint>, Error> {
        let mut found = Vec::new();
        match read(&self.folder.join(RUN))? {
            Some(Entry { header, mut records })
                if self.finished(header.key.as_deref())?.is_none() =>
            {
                for path in self.files_of(&format!("{RUN}-{:016x}-", header.id))? {
                    if path.extension().is_none() {
                        records.extend(read(&path)?.into_iter().flat_map(|entry| entry.records));
                    }
                }
                records.sort_by_key(|record| record.step);
                found.push(Checkpoint { header, records });
            }
            _ => self.forget()?,
        }
        found.extend(self.finished(key)?.map(|header| Checkpoint { header, records: Vec::new() }));
        Ok(found)
    }

    fn finished(&self, key: Option<&str>) -> Result<Option<Header>, Error> {
        let entry = key.map(|key| read(&self.key_file(key))).transpose()?;
        Ok(entry.flatten().map(|entry| entry.header))
    }

    fn key_file(&self, key: &str) -> PathBuf {
        self.folder.join(format!("key-{:016x}", xxh3_64(key.as_bytes())))
    }

    fn files_of(&self, prefix: &str) -> Result<Vec<PathBuf>, Error> {
        let all = entries(&self.folder).map_err(Error::failed)?.into_iter();
        Ok(all
            .filter(|it| it.file_name().to_string_lossy().starts_with(prefix))
            .map(|it| it.path())
            .collect())
    }

    /// Whether an unfinished run has a checkpoint here.
    pub fn has_run(&self) -> bool {
        self.folder.join(RUN).exists()
    }

    /// How the names of the files saved with `step` start.
    pub fn stem(&self, header: &Header, step: usize) -> Result<String, Error> {
        if !self.folder.exists() {
            create_folder(&self.folder).map_err(cannot_keep)?;
        }
        Ok(format!("{RUN}-{:016x}-{step}", header.id))
    }

    /// The file that adds `records` to the checkpoint, and its content.
    pub fn entry(
        &self,
        header: &Header,
        records: Vec<Record>,
    ) -> Result<(PathBuf, Vec<u8>), Error> {
        let stem = self.stem(header, records.last().map_or(0, |last| last.step))?;
        let name = if self.has_run() { &stem } else { RUN };
        let content = encode(Entry { header: header.clone(), records }, FORMAT_VERSION)
            .map_err(cannot_keep)?;
        Ok((self.folder.join(name), content))
    }

    /// Writes one file of the store, whole or not at all, whatever end is pending.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<(), Error> {
        let draft = self.folder.join(format!("{RUN}-draft"));
        let mut file = fs::File::create(&draft).at(&draft).map_err(cannot_keep)?;
        let written = file
            .write_all(content)
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&draft, path));
        written.at(path).and_then(|()| sync(&self.folder)).map_err(cannot_keep)
    }

    pub fn finish(&self, header: &Header) -> Result<(), Error> {
        if let Some(key) = &header.key {
            let (_, content) = self.entry(header, Vec::new())?;
            self.write(&self.key_file(key), &content)?;
        }
        self.forget()
    }

    /// Removes the unfinished run.
    pub fn forget(&self) -> Result<(), Error> {
        if if_found(fs::remove_file(self.folder.join(RUN)))
            .at(&self.folder)
            .map_err(cannot_keep)?
            .is_some()
        {
            sync(&self.folder).map_err(cannot_keep)?;
        }
        self.files_of(RUN)?
            .iter()
            .try_for_each(|path| fs::remove_file(path).at(path))
            .map_err(cannot_keep)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // This works only if it holds no checkpoint.
        let _ = fs::remove_dir(&self.folder);
    }
}

fn read(path: &Path) -> Result<Option<Entry>, Error> {
    let content = if_found(fs::read(path))
        .and_then(|bytes| bytes.map(|bytes| decode(&bytes, FORMAT_VERSION)).transpose());
    content.at(path).map_err(|cause| Error::refused(format!("cannot read the checkpoint {cause}")))
}

pub(super) fn cannot_keep(cause: io::Error) -> Error {
    Error::failed(format!("cannot keep the checkpoint: {cause}"))
}
