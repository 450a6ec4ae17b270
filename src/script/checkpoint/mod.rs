//! What a run leaves with its data, and the rules by which the next one starts or resumes.

mod input;
mod lock;
pub(crate) mod table;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use input::{Input, Stamp};
pub(crate) use lock::RunLock;

use super::Error;
use crate::end::duration;

pub(crate) const FORMAT_VERSION: u32 = 1;

/// After this long, a keyless checkpoint is more likely yesterday's run than today's.
pub(super) const STALE_AFTER: Duration = Duration::from_secs(12 * 3600);

/// What a checkpoint says of its run as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub version: u32,
    /// Tells this run's records from what an earlier one left in another file.
    pub id: u64,
    pub key: Option<String>,
    /// The number in the registry of the run that began it.
    pub run: Option<u64>,
    pub started_at: u64,
    /// Hashes only, because a parameter may be a secret.
    pub params: BTreeMap<String, u64>,
    pub finished: bool,
    /// Errors that a finished run passed over under `.bail off`.
    pub errors: u64,
}

impl Header {
    pub fn new(key: Option<&str>, run: Option<u64>, params: &BTreeMap<String, String>) -> Self {
        let hashed = |(name, value): (&String, &String)| (name.clone(), xxh3_64(value.as_bytes()));
        Self {
            version: FORMAT_VERSION,
            id: RandomState::new().hash_one(SystemTime::now()),
            key: key.map(str::to_owned),
            run,
            started_at: now(),
            params: params.iter().map(hashed).collect(),
            finished: false,
            errors: 0,
        }
    }

    pub fn from_json(json: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match from_json::<Versioned>(json)?.version {
            FORMAT_VERSION => from_json(json),
            version => Err(Error::refused(format!(
                "the checkpoint has format {version}, and this jobend reads {FORMAT_VERSION}: upgrade jobend"
            ))),
        }
    }

    fn changed_param<'a>(&'a self, other: &'a Self) -> Option<&'a String> {
        let mut names = self.params.keys().chain(other.params.keys());
        names.find(|name| self.params.get(*name) != other.params.get(*name))
    }

    /// Such as `run 7 (key 2027-01-02)`.
    pub fn describe(&self) -> String {
        let run = self.run.map_or("the run".into(), |number| format!("run {number}"));
        self.key.as_ref().map_or(run.clone(), |key| format!("{run} with key {key}"))
    }
}

/// One step that has committed, wholly or up to a chunk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// From 1.
    pub step: usize,
    pub label: String,
    /// False for a line such as `.mode csv`, which nobody would count as a step.
    pub is_work: bool,
    pub hash: u64,
    pub rows: u64,
    pub saved_at: u64,
    /// Set while chunks remain: where the last one ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunk: Option<serde_json::Value>,
    /// Errors passed over under `.bail off`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub errors: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Files,
    /// What the engine needs to rebuild its session.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: serde_json::Value,
}

/// What a step did with files through dot commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Files {
    /// By path. `None` releases a file that the script itself went on to change.
    pub read: BTreeMap<String, Option<Input>>,
    /// The length so far of a `.output` file that is still open.
    pub open_length: Option<u64>,
    /// Finished outputs by target, which are renamed into place just after the commit.
    pub publish: BTreeMap<String, Stamp>,
    pub ran_program: bool,
    /// Whether rows went to standard output.
    #[serde(skip_serializing_if = "is_default")]
    pub printed: bool,
}

impl Files {
    /// Whether the step left a mark outside the engine, and so must be recorded at once.
    pub fn reach_outside(&self) -> bool {
        self.ran_program || !self.publish.is_empty()
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(damaged)
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::refused(format!("the checkpoint is damaged: {cause}"))
}

/// Seconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    pub header: Header,
    /// In the order of their steps.
    pub records: Vec<Record>,
}

impl Checkpoint {
    fn age(&self) -> Duration {
        let saved_at = self.records.last().map_or(self.header.started_at, |last| last.saved_at);
        Duration::from_secs(now().saturating_sub(saved_at))
    }
}

/// What to do about a run that did not finish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unfinished {
    /// Resume it if it is plainly the same work, and refuse otherwise.
    #[default]
    ResumeIfSame,
    /// Resume it however old it is.
    Resume,
    /// Abandon it and start from the first step. What it committed stays.
    Restart,
}

pub(crate) enum Start {
    /// From the first step, once these are forgotten.
    Afresh {
        abandoned: Vec<Checkpoint>,
    },
    Resume(Checkpoint),
    /// The key is finished.
    Nothing(Header),
}

/// Decides how the run described by `new` starts, given the checkpoints under its name.
pub(crate) fn decide(
    saved: Vec<Checkpoint>,
    new: &Header,
    policy: Unfinished,
) -> Result<Start, Error> {
    let (finished, mut unfinished): (Vec<_>, Vec<_>) =
        saved.into_iter().partition(|saved| saved.header.finished);
    if let Some(done) =
        finished.into_iter().find(|done| new.key.is_some() && done.header.key == new.key)
    {
        return match done.header.changed_param(new) {
            Some(name) => Err(Error::refused(format!(
                "{} has finished with another value of parameter '{name}': give this work a key or a name of its own",
                done.header.describe()
            ))),
            None => Ok(Start::Nothing(done.header)),
        };
    }
    let old = match unfinished.pop_if(|_| policy != Unfinished::Restart) {
        Some(old) => old,
        None => return Ok(Start::Afresh { abandoned: unfinished }),
    };
    let insists = policy == Unfinished::Resume;
    let run = old.header.describe();
    if old.header.key != new.key && !(insists && new.key.is_none()) {
        let how = old.header.key.as_ref().map_or("no --key".into(), |key| format!("--key {key}"));
        return Err(Error::refused(format!(
            "{run} is unfinished: finish it first with --resume and {how}, or abandon it with --restart"
        )));
    }
    if old.header.key.is_none() && old.age() > STALE_AFTER && !insists {
        return Err(Error::refused(format!(
            "{run} has been unfinished for {}, so this may be new work: finish it with --resume, \
             or abandon it with --restart",
            duration::format(old.age())
        )));
    }
    if let Some(name) = old.header.changed_param(new) {
        return Err(cannot_resume(format!("parameter '{name}' has changed")));
    }
    if let Some((missing, _)) = (1..).zip(&old.records).find(|(step, record)| record.step != *step)
    {
        return Err(cannot_resume(format!(
            "the database that step {missing} wrote is gone or was replaced"
        )));
    }
    Ok(Start::Resume(old))
}

pub(crate) fn cannot_resume(cause: impl std::fmt::Display) -> Error {
    Error::refused(format!("cannot resume: {cause}. Put it back, or start over with --restart"))
}
