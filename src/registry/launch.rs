//! A run that is yet to begin: what it asks for, and how it gets into the registry or is refused.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};

use super::admission::Standing;
use super::alive::{Locks, Token, random};
use super::bell::{self, Bell};
use super::journal::Journal;
use super::link::{Link, Role};
use super::record::select;
use super::store::{extend, rows, value};
use super::{
    DEFAULT_SUBSYSTEM, Error, Moment, Registry, Result, Run, RunRecord, Which, check_name,
    inherited, keys, requests, subsystems,
};
use crate::end::{Job, lock};

const SECRET_WORDS: [&str; 7] =
    ["passw", "secret", "token", "credential", "apikey", "accesskey", "privatekey"];

/// A run that is yet to begin. See [`Run::named`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    pub(crate) name: String,
    pub(crate) subsystem: String,
    pub(crate) key: Option<String>,
    /// Runs of one name exclude each other, unless they state different databases.
    pub(crate) database: Option<String>,
    pub(crate) params: BTreeMap<String, String>,
    pub(crate) needs_memory: Option<u64>,
    /// Whether it waits out an ended subsystem instead of being refused.
    pub(crate) persistent: bool,
    parent: Option<(i64, Token)>,
    launched_at: Moment,
    /// Whether its parent goes on without waiting for it.
    pub(crate) detached: bool,
    /// The scheduled slot that `catch-up` launches it for.
    pub(crate) slot: Option<Moment>,
}

impl Launch {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            subsystem: DEFAULT_SUBSYSTEM.into(),
            key: None,
            database: None,
            params: BTreeMap::new(),
            needs_memory: None,
            persistent: false,
            parent: inherited::parent(),
            launched_at: Moment::now(),
            detached: false,
            slot: None,
        }
    }

    /// The subsystem to run in, in place of `default`.
    pub fn subsystem(self, name: impl Into<String>) -> Self {
        Self { subsystem: name.into(), ..self }
    }

    /// Names the unit of work. A time with an offset makes the run count for that scheduled slot.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Records a parameter with the run.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Holds the run back until this many bytes of memory are free, and keeps them from other
    /// runs that ask for memory.
    pub fn needs_memory(self, bytes: u64) -> Self {
        Self { needs_memory: Some(bytes), ..self }
    }

    /// Registers the run, and blocks until its subsystem has a slot for it.
    ///
    /// From then on operators' requests end `job`. One that comes during the wait gives
    /// [`Error::Ended`].
    pub fn begin(self, registry: &Registry, job: &Job) -> Result<Run, Error> {
        let mut run = self.enrol(registry, job)?;
        run.admit(&mut |_| {})?;
        Ok(run)
    }

    /// The first half of `begin`. A child of a run of the same name joins that run.
    pub(crate) fn enrol(self, registry: &Registry, job: &Job) -> Result<Run> {
        check_name("job", &self.name)?;
        check_name("subsystem", &self.subsystem)?;
        if let Some(link) = Journal::of(job).link() {
            return Err(Error::Invalid(format!(
                "the job is still in run {} of {:?}",
                link.run, link.name
            )));
        }
        let registry = registry.for_job(job);
        if let Some(parent) = self.parent_run(&registry).filter(|parent| parent.name == self.name) {
            if ![DEFAULT_SUBSYSTEM, &parent.subsystem].contains(&self.subsystem.as_str()) {
                return Err(Error::Invalid(format!(
                    "this would join run {} in subsystem {:?}, not {:?}: give the same --subsystem to \
                     the `jobend exec` or the schedule that starts it",
                    parent.run, parent.subsystem, self.subsystem
                )));
            }
            self.check_memory()?;
            return self.join_run(&registry, job, &parent);
        }
        match self.register(&registry, job) {
            Ok((link, standing)) => Run::start(self, link, Some(standing)),
            // A registry that takes no writes may still know that this run must not start.
            Err(error @ Error::Storage { .. }) => {
                let reader = registry.impatient();
                let refusal = reader.dead().and_then(|dead| {
                    reader.read(|db| {
                        self.refusal(db, |run| !dead.state(run.lock, run.state).is_final())
                    })
                });
                Err(refusal.ok().flatten().unwrap_or_else(|| registry.blame(error)))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn join_run(self, registry: &Registry, job: &Job, run: &RunRecord) -> Result<Run> {
        let link =
            self.join(&registry.for_job(job), job, run).map_err(|error| registry.blame(error))?;
        let run = Run::start(self, link, Some(Standing::default()))?;
        // A request that is older than this process binds it from its first statement.
        run.link.hear()?;
        Ok(run)
    }

    /// The unfinished run that started this process.
    pub(crate) fn parent_run(&self, registry: &Registry) -> Option<RunRecord> {
        let (run, bell) = self.parent?;
        registry.run(&Which::Run(run)).ok().filter(|run| run.bell == bell && !run.state.is_final())
    }

    /// Records are kept for long, shown and mailed, so what looks like a secret is left out.
    fn params_to_record(&self) -> Result<String> {
        let is_secret = |name: &str| {
            let name = name.to_ascii_lowercase().replace(['_', '-'], "");
            SECRET_WORDS.iter().any(|word| name.contains(word))
        };
        let shown = self
            .params
            .iter()
            .map(|(name, value)| (name, if is_secret(name) { "***" } else { value }));
        Ok(serde_json::to_string(&shown.collect::<BTreeMap<_, _>>())?)
    }

    pub(super) fn counts_at(&self) -> Moment {
        let slot = self.key.as_ref().and_then(|key| keys::instant(key));
        self.slot.or(slot.map(Moment::from)).unwrap_or(self.launched_at)
    }

    /// Records the run, and admits it if it need not wait.
    fn register(&self, registry: &Registry, job: &Job) -> Result<(Link, Standing)> {
        self.check_memory()?;
        registry.create_home()?;
        let (held, token) = (Locks::open(&registry.home)?.hold()?, random());
        // The bell comes first, so that no request can find the run without one.
        let recorded =
            Bell::hang(&registry.home, token, true).map_err(Error::from).and_then(|bell| {
                let ((run, standing), must_last) = registry
                    .write(|db| {
                        let inserted = self.insert(registry, db, held.token, token)?;
                        Ok((inserted, self.must_last(db)?))
                    })
                    .and_then(|(inserted, must_last)| Ok((inserted?, must_last)))?;
                let link = Link::new(registry, job, run, &self.name, Role::Owner, bell, token);
                Ok((Link { must_last, ..link }, standing))
            });
        let (link, mut standing) = recorded.inspect_err(|_| {
            let _ = std::fs::remove_dir_all(bell::folder(&registry.home, token));
        })?;
        *lock(&link.held) = Some(standing.new_lock.take().unwrap_or(held));
        Ok((link, standing))
    }

    /// Whether the work would be done again if the record of its completion were lost.
    fn must_last(&self, db: &Connection) -> Result<bool> {
        let scheduled = "SELECT 1 FROM schedules WHERE name = ?";
        Ok(self.key.is_some() || value::<i64>(db, scheduled, [&self.name])?.is_some())
    }

    fn join(&self, registry: &Registry, job: &Job, run: &RunRecord) -> Result<Link> {
        let steps_before = registry
            .read(|db| value(db, "SELECT max(position) FROM steps WHERE run = ?", [run.run]))?;
        let role = Role::Member { steps_before: steps_before.unwrap_or(0) };
        let bell = Bell::hang(&registry.home, run.bell, false)?;
        let link = Link::new(registry, job, run.run, &self.name, role, bell, run.bell);
        lock(&link.hearing).heard = registry.read(|db| requests::lapsed(db, run.run))?;
        Ok(link)
    }

    /// Why this launch may not become a run.
    fn refusal(
        &self,
        db: &Connection,
        alive: impl Fn(&RunRecord) -> bool,
    ) -> Result<Option<Error>> {
        let clause = "WHERE finished_at IS NULL AND +name = ?1 AND (database IS NULL OR ?2 IS NULL OR database = ?2)";
        if let Some(twin) =
            select(db, clause, params![self.name, self.database])?.into_iter().find(alive)
        {
            return Ok(Some(Error::AlreadyRunning {
                name: twin.name,
                run: twin.run,
                pid: twin.pid,
            }));
        }
        Ok(subsystems::outage(db, &self.subsystem)?
            .filter(|_| !self.persistent)
            .map(Error::SubsystemEnded))
    }

    /// A refusal is the inner error, since it is committed too.
    fn insert(
        &self,
        registry: &Registry,
        db: &Connection,
        lock: Token,
        bell: Token,
    ) -> Result<Result<(i64, Standing)>> {
        extend(db)?;
        // Twins matter now. A few of the others are looked at, so that none is left for ever.
        let twins: Vec<Token> = rows(
            db,
            "SELECT lock FROM runs WHERE finished_at IS NULL AND +name = ?",
            [&self.name],
            |row| row.get(0),
        )?;
        registry.reap_among(db, |other| twins.contains(&other) || other % 32 == lock % 32)?;
        let counts_at = self.counts_at();
        if let Some(refusal) = self.refusal(db, |_| true)? {
            let ended = subsystems::outage(db, &self.subsystem)?.is_some();
            note_refusal(
                db,
                &self.name,
                counts_at,
                if ended { "subsystem_ended" } else { "still_running" },
            )?;
            return Ok(Err(refusal));
        }
        db.execute(
            "INSERT INTO runs (name, key, database, subsystem, state, parent, lock, bell, pid, params, counts_at,
                               created_at, heartbeat_at)
             VALUES (?1, ?2, ?3, ?4, 'waiting', (SELECT id FROM runs WHERE id = ?5 AND bell = ?6), ?7, ?8, ?9, ?10, ?11, ?12, ?12)",
            params![
                self.name, self.key, self.database, self.subsystem, self.parent.map(|(run, _)| run), self.parent.map(|(_, bell)| bell),
                lock, bell, std::process::id(), self.params_to_record()?, counts_at.0, self.launched_at.0
            ],
        )?;
        let run = db.last_insert_rowid();
        if self.detached || self.slot.is_some() {
            let sql = "INSERT INTO launches (run, detached, catching_up) VALUES (?, ?, ?)";
            db.execute(sql, params![run, self.detached, self.slot.is_some()])?;
        }
        Ok(Ok((run, self.advance(registry, db, run)?)))
    }
}

pub(super) fn note_refusal(
    db: &Connection,
    name: &str,
    counts_at: Moment,
    cause: &str,
) -> Result<()> {
    db.execute("REPLACE INTO refusals VALUES (?, ?, ?)", params![name, counts_at.0, cause])?;
    Ok(())
}
