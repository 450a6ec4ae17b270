//! One job's checkpoints across its database and the files that it attaches.
//!
//! A step's record goes into the file that the step writes, because only there is it sure to commit
//! with the step. The records of one run therefore add up across files, tied by the header's id.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use super::db::Db;
use crate::script::Error;
use crate::script::checkpoint::table::Table;
use crate::script::checkpoint::{Checkpoint, Header, Record};

pub(super) struct Store {
    job: String,
    main: Option<PathBuf>,
    /// Every file that the script may write.
    candidates: Vec<PathBuf>,
    /// The files that hold rows of each run, by its id.
    members: BTreeMap<u64, Vec<PathBuf>>,
}

pub(super) fn open_existing(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)
}

impl Store {
    pub fn new(job: &str, main: Option<PathBuf>, candidates: Vec<PathBuf>) -> Self {
        Self { job: job.into(), main, candidates, members: BTreeMap::new() }
    }

    /// The first file that holds rows of this run.
    pub fn home(&self, header: &Header) -> Option<&PathBuf> {
        self.members.get(&header.id)?.iter().find(|file| file.exists())
    }

    /// Oldest first.
    pub fn load(&mut self, db: &Db, key: Option<&str>) -> Result<Vec<Checkpoint>, Error> {
        let mut runs: Vec<Checkpoint> = Vec::new();
        for file in self.candidates.iter().filter(|file| file.exists()) {
            for part in self.with_table(db, file, |table| table.load(key))? {
                self.members.entry(part.header.id).or_default().push(file.clone());
                match runs.iter_mut().find(|run| run.header.id == part.header.id) {
                    Some(run) => {
                        run.records.extend(part.records);
                        run.records.sort_by_key(|record| record.step);
                        // A crash in a hand-over leaves records in both files.
                        run.records.dedup_by_key(|record| record.step);
                        if part.header.finished {
                            run.header = part.header;
                        }
                    }
                    None => runs.push(part),
                }
            }
        }
        for interrupted in runs.iter().filter(|run| run.header.finished && !run.records.is_empty())
        {
            self.close(db, &interrupted.header)?;
        }
        runs.sort_by_key(|run| run.header.started_at);
        Ok(runs)
    }

    /// Writes in the open transaction if there is one. Call [`joined`](Self::joined) once it commits.
    pub fn save(
        &self,
        db: &Db,
        file: &Path,
        header: &Header,
        records: &[Record],
    ) -> Result<(), Error> {
        let is_member = self
            .members
            .get(&header.id)
            .is_some_and(|members| members.iter().any(|member| member == file));
        self.write(db, file, |table| {
            if !is_member {
                table.open(header)?;
            }
            Ok(records.iter().try_for_each(|record| table.save(header, record))?)
        })
    }

    pub fn joined(&mut self, file: PathBuf, header: &Header) {
        let members = self.members.entry(header.id).or_default();
        if !members.contains(&file) {
            members.push(file);
        }
        // The job's own database is the least likely to go, so it is the home if it is a member.
        members.sort_by_key(|member| Some(member) != self.main.as_ref());
    }

    /// Moves the run's records out of the files that are `at_risk`, into the job's own database.
    pub fn hand_over(
        &mut self,
        db: &Db,
        header: &Header,
        at_risk: impl Fn(&Path) -> bool,
    ) -> Result<(), Error> {
        let Some(main) =
            self.main.clone().filter(|_| db.connection.is_readonly("main").is_ok_and(|is| !is))
        else {
            return Ok(());
        };
        let members = self.members.get(&header.id).cloned().unwrap_or_default();
        for file in members.iter().filter(|file| **file != main && at_risk(file)) {
            let saved = self.with_table(db, file, |table| table.load(header.key.as_deref()))?;
            let ours = saved.into_iter().filter(|run| run.header.id == header.id);
            self.save(db, &main, header, &ours.flat_map(|run| run.records).collect::<Vec<_>>())?;
            self.joined(main.clone(), header);
            self.write(db, file, |table| Ok(table.close(header)?))?;
            self.members.entry(header.id).or_default().retain(|member| member != file);
        }
        Ok(())
    }

    /// Removes a run's steps. The home is marked first and cleared last, so that a crash on the way
    /// leaves a run that is plainly finished.
    pub fn close(&mut self, db: &Db, header: &Header) -> Result<(), Error> {
        let mut members = self.members.remove(&header.id).unwrap_or_default();
        members.retain(|file| file.exists());
        let Some((home, others)) = members.split_first() else { return Ok(()) };
        if header.finished && !others.is_empty() {
            self.write(db, home, |table| Ok(table.save_header(header)?))?;
        }
        let abandoned = Header { finished: false, ..header.clone() };
        for file in others {
            self.write(db, file, |table| Ok(table.close(&abandoned)?))?;
        }
        self.write(db, home, |table| Ok(table.close(header)?))
    }

    fn write(
        &self,
        db: &Db,
        file: &Path,
        write: impl FnOnce(&Table<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.with_table(db, file, |table| table.transact(write))
    }

    /// Uses the script's connection if it has the file open, since it may hold the file's lock.
    fn with_table<T>(
        &self,
        db: &Db,
        file: &Path,
        use_table: impl FnOnce(&Table<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attached = db.files()?.into_iter().find(|(_, path)| path == file);
        let own;
        let (connection, schema) = match &attached {
            Some((schema, _)) => (&*db.connection, schema.as_str()),
            None => {
                own = open_existing(file)?;
                (&own, "main")
            }
        };
        let table = Table { connection, schema, job: &self.job, origin: &self.origin(file) };
        let in_file = |error: Error| match error.state {
            Some(_) => error,
            None => Error { message: format!("{}: {}", file.display(), error.message), ..error },
        };
        use_table(&table).map_err(in_file)
    }

    /// Relative, so that files which move together keep their checkpoints.
    fn origin(&self, file: &Path) -> String {
        let Some(main) = &self.main else { return ":memory:".into() };
        if main == file {
            return String::new();
        }
        let folder = file.parent().unwrap_or(file);
        let shared = folder.components().zip(main.components()).take_while(|(a, b)| a == b).count();
        let up = folder.components().skip(shared).map(|_| Component::ParentDir);
        up.chain(main.components().skip(shared)).collect::<PathBuf>().to_string_lossy().into()
    }
}
