//! Inserts a file's rows, many to a statement.

use std::sync::{Arc, OnceLock};

use rusqlite::types::ValueRef;

use super::rows::{Batch, Dialect, Field, Row};
use super::shape::{self, Shape};
use super::{columns, find_table, in_file};
use crate::script::checkpoint::table::quote;
use crate::script::sqlite::Sqlite;
use crate::script::sqlite::raw::Prepared;
use crate::script::text::Import;
use crate::script::{Error, Kind};

const VALUES_PER_STATEMENT: usize = 512;

struct Table {
    shape: Shape,
    one: Prepared,
    many: Prepared,
    rows_in_many: usize,
}

pub(super) struct Loader<'a> {
    sqlite: &'a mut Sqlite,
    import: &'a Import,
    dialect: Dialect,
    is_replay: bool,
    /// For the reader, once the table is known: which columns convert text to numbers.
    pub numeric_columns: Arc<OnceLock<Vec<bool>>>,
    skip: u64,
    table: Option<Table>,
    pub rows: u64,
}

impl<'a> Loader<'a> {
    pub fn new(
        sqlite: &'a mut Sqlite,
        import: &'a Import,
        dialect: Dialect,
        is_replay: bool,
    ) -> Result<Self, Error> {
        let numeric_columns = Arc::default();
        let mut loader = Self {
            sqlite,
            import,
            dialect,
            is_replay,
            numeric_columns,
            skip: import.skip,
            table: None,
            rows: 0,
        };
        loader.open_table()?;
        Ok(loader)
    }

    /// The file is at its end. Gives the number of its rows.
    pub fn finish(self) -> Result<u64, Error> {
        let cause = match self.table {
            None => shape::NO_HEADER,
            Some(_) if self.skip > 0 => "the file ends before its header, as a failed export does",
            Some(_) => return Ok(self.rows),
        };
        Err(in_file(self.import, (1, cause.into())))
    }

    fn prepare(&mut self, sql: &str) -> Result<Prepared, Error> {
        let Sqlite { db, files, step, .. } = &mut *self.sqlite;
        let (prepared, effects) = db.prepare(sql)?;
        if !self.is_replay {
            step.note(&effects, files);
        } else if effects.writes.iter().any(|(schema, _)| files.contains_key(schema)) {
            return Err(Error::failed("a replay may not write to a file"));
        }
        Ok(prepared)
    }

    fn open_table(&mut self) -> Result<(), Error> {
        let db = &self.sqlite.db;
        let Some((table, kind)) =
            find_table(db, self.import.schema.as_deref(), &self.import.table)?
        else {
            return Ok(());
        };
        let (names, types) = columns(db, &table, &kind)?;
        let _ = self
            .numeric_columns
            .set(types.iter().map(|declared| has_numeric_affinity(declared)).collect());
        let (schema, name) = table;
        let row = format!("({})", vec!["?"; names.len()].join(","));
        let insert = |rows| {
            format!(
                "INSERT INTO {}.{} VALUES {}",
                quote(&schema),
                quote(&name),
                vec![&*row; rows].join(",")
            )
        };
        let rows_in_many = (VALUES_PER_STATEMENT / names.len().max(1)).max(1);
        let (one, many) = (self.prepare(&insert(1))?, self.prepare(&insert(rows_in_many))?);
        self.table =
            Some(Table { shape: Shape::new(names, &types, self.dialect), one, many, rows_in_many });
        Ok(())
    }

    pub fn load(&mut self, batch: &Batch) -> Result<(), Error> {
        let mut rows: Vec<&Row> = Vec::with_capacity(batch.rows.len());
        for row in &batch.rows {
            let taken = match &mut self.table {
                table if self.skip > 0 => {
                    self.skip -= 1;
                    table
                        .iter()
                        .try_for_each(|table| table.shape.check_skipped(batch, row))
                        .map(|()| false)
                }
                Some(table) => table.shape.takes(batch, row),
                None if row.fields.is_empty() => continue,
                None => {
                    let sql = shape::create_table(self.import, batch, row, self.dialect)
                        .map_err(|cause| in_file(self.import, (row.line, cause)))?;
                    self.prepare(&sql)
                        .map_err(|error| in_file(self.import, (row.line, error.message)))?
                        .execute([])?;
                    self.open_table()?;
                    continue;
                }
            };
            rows.extend(taken.map_err(|fault| in_file(self.import, fault))?.then_some(row));
        }
        let Some(table) = &mut self.table else { return Ok(()) };
        match table.insert(batch, &rows) {
            Ok(()) => self.rows += rows.len() as u64,
            Err((line, error)) if error.kind == Kind::Failed && error.state.is_none() => {
                return Err(in_file(self.import, (line, error.message)));
            }
            Err((_, error)) => return Err(error),
        }
        Ok(())
    }
}

impl Table {
    fn insert(&mut self, batch: &Batch, rows: &[&Row]) -> Result<(), (u64, Error)> {
        let columns = self.shape.columns();
        let values = |row: &&Row| {
            batch.fields[row.fields.start..][..columns].iter().map(|field| match *field {
                Field::Text(start, end) => {
                    ValueRef::Text(&batch.bytes[start as usize..end as usize])
                }
                Field::Integer(number) => ValueRef::Integer(number),
                Field::Real(number) => ValueRef::Real(number),
            })
        };
        for group in rows.chunks(self.rows_in_many) {
            let together = (group.len() == self.rows_in_many)
                .then(|| self.many.execute(group.iter().flat_map(values)));
            let mut one_by_one = || {
                group.iter().try_for_each(|row| {
                    self.one.execute(values(row)).map_err(|error| (row.line, error.into()))
                })
            };
            match together {
                None => one_by_one()?,
                Some(Ok(())) => {}
                // The import is lost by now, and the rows go in singly only to find the line.
                Some(Err(error)) if is_fault_of_a_row(&error) && self.many.is_in_transaction() => {
                    return one_by_one().and(Err((group[0].line, error.into())));
                }
                Some(Err(error)) => return Err((group[0].line, error.into())),
            }
        }
        Ok(())
    }
}

fn is_fault_of_a_row(error: &rusqlite::Error) -> bool {
    use rusqlite::ErrorCode::{ConstraintViolation, TypeMismatch};
    matches!(error.sqlite_error_code(), Some(ConstraintViolation | TypeMismatch))
}

/// By SQLite's rules for the name of a type, which is in capitals here.
fn has_numeric_affinity(declared: &str) -> bool {
    let keeps_text = ["CHAR", "CLOB", "TEXT", "BLOB"].iter().any(|part| declared.contains(part));
    declared.contains("INT") || !(keeps_text || declared.is_empty() || declared == "ANY")
}
