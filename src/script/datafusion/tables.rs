//! The session's tables, kept across a rollback and a resume.
//!
//! An in-memory table is saved, not computed again: later steps may have replaced its input, and
//! `now()`, `random()` or a `LIMIT` would give other rows than finished steps have used.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::script::Error;
use crate::script::checkpoint::damaged;

/// The step, and the statement in it, that created a table.
pub(super) type Origin = (usize, usize);
type Partitions = Vec<Vec<RecordBatch>>;

/// A file with a table's schema and some of its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Part {
    file: String,
    /// How many of its batches belong to each partition.
    batches: Vec<usize>,
}

/// How a table's list of parts changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    table: Origin,
    keeps_parts: bool,
    part: Option<Part>,
}

struct Tracked {
    /// Weak, since a dropped table lives on exactly as long as a view uses it.
    table: Weak<dyn TableProvider>,
    /// An external table's schema is kept to the end, since its files may be moved away.
    _external: Option<Arc<dyn TableProvider>>,
    committed: Partitions,
    saved: Option<Partitions>,
}

#[derive(Default)]
pub(super) struct Tables {
    tracked: BTreeMap<Origin, Tracked>,
    parts: BTreeMap<Origin, Vec<Part>>,
}

impl Tables {
    /// Gives false for a table that is tracked already, as after `CREATE TABLE IF NOT EXISTS`.
    pub async fn track(&mut self, origin: Origin, table: &Arc<dyn TableProvider>) -> bool {
        let weak = Arc::downgrade(table);
        if self.tracked.values().any(|known| known.table.ptr_eq(&weak)) {
            return false;
        }
        let committed = rows(&**table).await;
        let saved = self.parts.contains_key(&origin).then(|| committed.clone());
        let _external = (!table.is::<MemTable>()).then(|| Arc::clone(table));
        self.tracked.insert(origin, Tracked { table: weak, _external, committed, saved });
        true
    }

    pub async fn commit(&mut self) {
        for tracked in self.tracked.values_mut() {
            match tracked.table.upgrade() {
                Some(table) => tracked.committed = rows(&*table).await,
                None => (tracked.committed, tracked.saved) = (Vec::new(), None),
            }
        }
    }

    pub async fn rollback(&mut self, step: usize) {
        self.tracked.retain(|(created_in, _), _| *created_in != step);
        for Tracked { table, committed, .. } in self.tracked.values() {
            let Some(table) = table.upgrade() else { continue };
            let partitions =
                table.downcast_ref::<MemTable>().into_iter().flat_map(|table| &table.batches);
            for (partition, batches) in partitions.zip(committed) {
                partition.write().await.clone_from(batches);
            }
        }
    }

    /// Whether the parts hold all the rows that finished steps left.
    pub fn are_saved(&self) -> bool {
        self.tracked.values().all(|tracked| {
            let added = tracked.saved.as_ref().and_then(|saved| added(saved, &tracked.committed));
            added.as_ref().unwrap_or(&tracked.committed).iter().all(Vec::is_empty)
                && (added.is_some() || tracked.saved.is_none())
        })
    }

    /// Writes what the parts lack to files that start with `stem`. They count once [`Self::apply`]
    /// has been given the result.
    pub async fn save(
        &mut self,
        folder: &Path,
        stem: &str,
        job: &Job,
    ) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::new();
        for (&origin, tracked) in &mut self.tracked {
            let Some(table) = tracked.table.upgrade() else {
                changes.push(Change { table: origin, keeps_parts: false, part: None });
                continue;
            };
            let now = rows(&*table).await;
            let added = tracked.saved.as_ref().and_then(|saved| added(saved, &now));
            if added.as_ref().is_none_or(|added| !added.iter().all(Vec::is_empty)) {
                let (file, partitions) =
                    (format!("{stem}-{}.arrows", changes.len()), added.as_ref().unwrap_or(&now));
                write(&folder.join(&file), &table.schema(), partitions, job)?;
                let part = Part { file, batches: partitions.iter().map(Vec::len).collect() };
                changes.push(Change {
                    table: origin,
                    keeps_parts: added.is_some(),
                    part: Some(part),
                });
            }
        }
        Ok(changes)
    }

    /// Takes note of changes that are in the checkpoint, and deletes the parts that they replace.
    pub fn apply(&mut self, folder: &Path, changes: Vec<Change>) {
        for Change { table, keeps_parts, part } in changes {
            let replaced = if keeps_parts { None } else { self.parts.remove(&table) };
            for old in replaced.into_iter().flatten() {
                let _ = fs::remove_file(folder.join(old.file));
            }
            match (part, self.tracked.get_mut(&table)) {
                (None, _) => drop(self.tracked.remove(&table)),
                (Some(part), tracked) => {
                    self.parts.entry(table).or_default().push(part);
                    tracked.into_iter().for_each(|it| it.saved = Some(it.committed.clone()));
                }
            }
        }
    }

    /// A table as the checkpoint has it; `None` for one that finished steps have dropped.
    pub fn load(
        &self,
        folder: &Path,
        origin: Origin,
    ) -> Result<Option<(SchemaRef, Partitions)>, Error> {
        let (mut schema, mut partitions) = (None, vec![Vec::new()]);
        for Part { file, batches } in self.parts.get(&origin).into_iter().flatten() {
            let unreadable = |cause: ArrowError| damaged(format!("{file}: {cause}"));
            let opened = File::open(folder.join(file)).map_err(ArrowError::from);
            let mut reader = opened
                .and_then(|file| StreamReader::try_new_buffered(file, None))
                .map_err(unreadable)?;
            schema = Some(reader.schema());
            partitions.resize(partitions.len().max(batches.len()), Vec::new());
            for (partition, &count) in partitions.iter_mut().zip(batches) {
                for _ in 0..count {
                    let batch =
                        reader.next().ok_or_else(|| damaged(format!("{file} is cut short")))?;
                    partition.push(batch.map_err(unreadable)?);
                }
            }
        }
        Ok(schema.map(|schema| (schema, partitions)))
    }
}

/// Nothing for a table that is not in memory.
async fn rows(table: &dyn TableProvider) -> Partitions {
    let mut all = Vec::new();
    for partition in table.downcast_ref::<MemTable>().into_iter().flat_map(|table| &table.batches) {
        all.push(partition.read().await.clone());
    }
    all
}

/// The batches that were appended to `before`, if nothing else has happened to it.
fn added(before: &Partitions, now: &Partitions) -> Option<Partitions> {
    let same = |(a, b): (&RecordBatch, &RecordBatch)| {
        a.columns().iter().zip(b.columns()).all(|(a, b)| Arc::ptr_eq(a, b))
    };
    let tail = |(before, now): (&Vec<_>, &Vec<_>)| {
        let (head, tail) = now.split_at_checked(before.len())?;
        before.iter().zip(head).all(same).then(|| tail.to_vec())
    };
    before.iter().zip(now).map(tail).collect()
}

fn write(path: &Path, schema: &SchemaRef, partitions: &Partitions, job: &Job) -> Result<(), Error> {
    let failed = |cause: ArrowError| {
        Error::failed(format!("cannot save a table to {}: {cause}", path.display()))
    };
    // The rows may come from files that only their owner can read.
    let created = std::os::unix::fs::OpenOptionsExt::mode(
        File::options().write(true).create(true).truncate(true),
        0o600,
    )
    .open(path);
    let mut writer = created
        .map_err(ArrowError::from)
        .and_then(|file| StreamWriter::try_new_buffered(file, schema))
        .map_err(failed)?;
    for batch in partitions.iter().flatten() {
        job.check()?;
        let columns = batch.columns().iter().map(compact).collect();
        RecordBatch::try_new(batch.schema(), columns)
            .and_then(|batch| writer.write(&batch))
            .map_err(failed)?;
    }
    writer.finish().and_then(|()| writer.flush()).map_err(failed)?;
    writer.get_ref().get_ref().sync_all().map_err(|cause| failed(cause.into()))
}

/// A view shares its buffers with the rows that were filtered out, and all would be written.
fn compact(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => Arc::clone(column),
    }
}
