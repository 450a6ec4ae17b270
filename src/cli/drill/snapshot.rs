//! What a run has left in its sandbox, table by table and file by file.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use rusqlite::Connection;
use xxhash_rust::xxh3::Xxh3;

use crate::script::checkpoint::table::{NAME, quote};
use crate::script::tally_rows;

#[derive(Clone, Copy, PartialEq)]
struct Contents {
    rows: u64,
    /// `None` where it cannot be compared.
    digest: Option<u64>,
}

/// A file, and for a database a table of it.
type Part = (String, Option<String>);

#[derive(Default)]
pub(super) struct Snapshot {
    parts: BTreeMap<Part, Contents>,
    ignored: BTreeSet<String>,
}

fn describe((file, table): &Part) -> String {
    // Each name starts with a prefix that keeps files of different folders apart.
    let file = file.split_once('-').map_or(&**file, |(_, name)| name);
    table.as_ref().map_or(format!("file {file}"), |table| format!("table {table} of {file}"))
}

impl Snapshot {
    pub fn take(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let mut snapshot = Self::default();
        for entry in folder.read_dir()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.')
                || ["-journal", "-wal", "-shm"].iter().any(|end| name.ends_with(end))
            {
                continue;
            }
            let mut file = BufReader::new(File::open(entry.path())?);
            if file.fill_buf()?.starts_with(b"SQLite format 3\0") {
                drop(file);
                snapshot.add_database(&name, &Connection::open(entry.path())?)?;
            } else {
                let (mut rows, mut hash) = (0, Xxh3::new());
                for line in file.split(b'\n') {
                    hash.update(&line?);
                    hash.update(b"\n");
                    rows += 1;
                }
                snapshot.parts.insert((name, None), Contents { rows, digest: Some(hash.digest()) });
            }
        }
        Ok(snapshot)
    }

    fn add_database(&mut self, file: &str, db: &Connection) -> Result<(), Box<dyn Error>> {
        let mut tables = db.prepare(
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual') \
             AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' AND name <> ?1",
        )?;
        let schema = "SELECT type, name, sql FROM sqlite_master WHERE type <> 'table'".to_owned();
        let mut queries = vec![("sqlite_master".to_owned(), schema)];
        for table in tables.query_map([NAME], |row| row.get::<_, String>(0))? {
            let table = table?;
            let select = format!("SELECT * FROM {}", quote(&table));
            queries.push((table, select));
        }
        for (table, select) in queries {
            let (rows, digest) = tally_rows(db, &select)?;
            self.parts.insert((file.into(), Some(table)), Contents { rows, digest: Some(digest) });
        }
        Ok(())
    }

    /// Compares by rows alone from now on whatever differs in `other`, and names those parts.
    pub fn loosen(&mut self, other: &Self) -> Vec<String> {
        let differing = self
            .parts
            .iter_mut()
            .filter(|(part, contents)| other.parts.get(part) != Some(contents));
        differing
            .map(|(part, contents)| {
                contents.digest = None;
                describe(part)
            })
            .collect()
    }

    pub fn ignore(&mut self, table: &str) {
        self.ignored.insert(table.into());
    }

    /// The first way in which `resumed` is not this.
    pub fn difference(&self, resumed: &Self) -> Option<String> {
        let parts = self.parts.keys().chain(resumed.parts.keys());
        parts
            .filter(|(_, table)| table.as_ref().is_none_or(|table| !self.ignored.contains(table)))
            .find_map(|part| {
                let how = match (self.parts.get(part), resumed.parts.get(part)) {
                    (Some(clean), Some(found)) if clean.rows != found.rows => {
                        format!("has {} rows, and {} after a clean run", found.rows, clean.rows)
                    }
                    (Some(clean), Some(found)) if clean.digest.is_none() || clean == found => {
                        return None;
                    }
                    (Some(_), Some(_)) => "has other values than after a clean run".into(),
                    (Some(_), None) => "is missing".into(),
                    (None, _) => "is there, and a clean run leaves none".into(),
                };
                Some(format!("{} {how}", describe(part)))
            })
    }
}
