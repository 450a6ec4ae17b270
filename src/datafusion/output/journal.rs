//! Publishes several stages as one, and finishes the work of a process that died doing so.
//!
//! 1. Each stage gets an *intent*: how to publish it, and where the first stage, the leader, is.
//! 2. The leader gets the *commit* file, which lists all the stages. This is the commit point.
//! 3. Each stage is swapped in, and then loses its intent. The leader loses its intent last.
//!
//! Whoever finds an abandoned stage finishes step 3 if its leader has the commit file, and
//! otherwise deletes it. Only the holder of the leader's lock does step 3.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::paths::{At, if_found, relative, sync};
use super::scratch::{KEEP as INTENT, Scratch};
use super::swap::{STAGE_PREFIX, Swap};

const FORMAT: u32 = 1;
const COMMIT: &str = "commit";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

#[derive(Serialize, Deserialize)]
struct Intent {
    leader: PathBuf,
    swap: Swap,
}

/// Publishes the stages in order, unless `last_chance`, asked just before the commit point, fails.
pub(super) fn publish<E: From<io::Error>>(
    stages: Vec<(&Path, Swap)>,
    last_chance: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let folders: Vec<_> = stages.iter().map(|(folder, _)| *folder).collect();
    let Some(leader) = folders.first() else {
        return Ok(());
    };
    let committed = declare(leader, stages)
        .map_err(E::from)
        .and_then(|()| last_chance())
        .and_then(|()| Ok(commit(leader, &folders)?));
    if committed.is_err() {
        if_found(fs::remove_file(leader.join(COMMIT)))?;
        folders.iter().try_for_each(|folder| release(folder))?;
        return committed;
    }
    Ok(finish(leader)?)
}

fn declare(leader: &Path, stages: Vec<(&Path, Swap)>) -> io::Result<()> {
    stages.into_iter().try_for_each(|(stage, swap)| {
        write(stage, INTENT, Intent { leader: relative(stage, leader), swap })?;
        sync(stage.parent().unwrap_or(stage))
    })
}

fn commit(leader: &Path, stages: &[&Path]) -> io::Result<()> {
    let stages: Vec<_> = stages.iter().map(|stage| relative(leader, stage)).collect();
    write(leader, COMMIT, stages)
}

/// Does what is left of step 3, if the commit point was reached.
fn finish(leader: &Path) -> io::Result<()> {
    let stages: Vec<PathBuf> = read(leader, COMMIT)?.unwrap_or_default();
    let finished = stages.iter().try_for_each(|stage| finish_stage(leader, stage));
    finished.map_err(|error| {
        let advice = format!(
            "the output is committed but not all in place, and the next run finishes it from {}",
            leader.display()
        );
        io::Error::new(error.kind(), format!("{error}; {advice}"))
    })?;
    release(leader)
}

fn finish_stage(leader: &Path, stage: &Path) -> io::Result<()> {
    let Some(stage) = if_found(leader.join(stage).canonicalize())? else {
        return Ok(());
    };
    if let Some(intent) = read::<Intent>(&stage, INTENT)? {
        intent.swap.apply(&stage)?;
    }
    if stage == leader { Ok(()) } else { release(&stage) }
}

/// Lets the stage be deleted.
fn release(stage: &Path) -> io::Result<()> {
    if_found(fs::remove_file(stage.join(INTENT))).map(drop).at(stage)
}

/// Clears up after killed runs that wrote an output in `folder`: finishes publishing what they
/// had committed, wherever it goes, and deletes what they had not.
///
/// Every write does this for the folder that holds its destination. Call it yourself before
/// *reading* several outputs that must agree. It leaves alone the work of live processes and other
/// users, and all that jobend did not make.
pub fn recover(folder: impl AsRef<Path>) -> io::Result<()> {
    let Some(folder) = if_found(folder.as_ref().canonicalize()).at(folder.as_ref())? else {
        return Ok(());
    };
    for path in Scratch::list(&folder, STAGE_PREFIX)? {
        if let Some(stage) = Scratch::if_abandoned(path)? {
            mend(stage.path())?;
        }
    }
    Ok(())
}

fn mend(stage: &Path) -> io::Result<()> {
    let Some(intent) = read::<Intent>(stage, INTENT)? else {
        return Ok(());
    };
    match if_found(stage.join(intent.leader).canonicalize())? {
        Some(leader) if leader == stage => finish(stage)?,
        Some(leader) if leader.join(COMMIT).exists() => {
            if let Some(held) = Scratch::take_over(&leader)? {
                finish(held.path())?;
            }
        }
        _ => {}
    }
    release(stage)
}

fn write(stage: &Path, name: &str, content: impl Serialize) -> io::Result<()> {
    let draft = stage.join("draft");
    let bytes = encode(content, FORMAT)?;
    let mut file = File::create(&draft).at(stage)?;
    file.write_all(&bytes).and_then(|()| file.sync_all()).at(stage)?;
    fs::rename(draft, stage.join(name)).at(stage)?;
    sync(stage)
}

fn read<T: DeserializeOwned>(stage: &Path, name: &str) -> io::Result<Option<T>> {
    let path = stage.join(name);
    let bytes = if_found(fs::read(&path)).at(&path)?;
    bytes.map(|bytes| decode(&bytes, FORMAT).at(&path)).transpose()
}

/// Reads JSON of the form `{"format": N, "content": …}`, looking at the version first.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], format: u32) -> io::Result<T> {
    let stored: Versioned<serde_json::Value> = serde_json::from_slice(bytes)?;
    if stored.format != format {
        let found = stored.format;
        return Err(io::Error::other(format!(
            "it has format {found}, and this version of jobend reads format {format}"
        )));
    }
    Ok(serde_json::from_value(stored.content)?)
}

/// The counterpart of [`decode`].
pub(crate) fn encode(content: impl Serialize, format: u32) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { format, content })?)
}

#[cfg(test)]
mod tests;
