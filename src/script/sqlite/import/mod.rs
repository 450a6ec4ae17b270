//! `.import`: one thread reads the file while another inserts its rows, many to a statement.

mod rows;
mod shape;

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};

use rusqlite::OptionalExtension;
use rusqlite::types::ValueRef;

use super::Sqlite;
use super::db::{Db, Object};
use super::raw::Prepared;
use crate::script::checkpoint::table::quote;
use crate::script::checkpoint::{Input, Stamp};
use crate::script::console::Style;
use crate::script::text::{Import, Mode};
use crate::script::{Error, Kind, Place};
use rows::{Batch, Dialect, Fault, Field, Row, Rows};
use shape::Shape;

const VALUES_PER_STATEMENT: usize = 512;

enum Message {
    Batch(Batch),
    Fault(Fault),
    /// With the file's hash.
    Done(u64),
    JobChanged,
}

/// The table or view that SQLite would take `name` for, and which of the two it is.
pub(super) fn find_table(
    db: &Db,
    schema: Option<&str>,
    name: &str,
) -> rusqlite::Result<Option<(Object, String)>> {
    let sql = "SELECT schema, name, type FROM pragma_table_list(?1) WHERE ?2 IS NULL OR schema = ?2 COLLATE NOCASE \
               ORDER BY schema <> 'temp' LIMIT 1";
    db.connection
        .query_row(sql, (name, schema), |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))
        .optional()
}

fn dialect(import: &Import, style: &Style) -> Result<Dialect, Error> {
    let mut style = style.clone();
    import.mode.iter().for_each(|mode| style.set_mode(mode));
    match (style.column_separator.as_bytes(), style.row_separator.as_bytes()) {
        (&[column], &[row] | &[b'\r', row @ b'\n']) if column != row => {
            Ok(Dialect { column, row, quotes: style.mode != Mode::Ascii })
        }
        _ => Err(Error::failed(".import needs two different separators of one byte each")),
    }
}

/// The statement that makes the missing table for a file, from its header.
pub(super) fn table_for(import: &Import, style: &Style) -> Result<Option<String>, Error> {
    let dialect = dialect(import, style)?;
    let Some(file) =
        Path::new(&import.file).is_file().then(|| File::open(&import.file).ok()).flatten()
    else {
        return Ok(None);
    };
    let batch = Rows::new(file, dialect).next_batch().ok().flatten().unwrap_or_default();
    let header = batch.rows.iter().skip(import.skip as usize).find(|row| !row.fields.is_empty());
    header
        .map(|header| shape::create_table(import, &batch, header, dialect).map_err(Error::failed))
        .transpose()
}

impl Sqlite {
    /// Gives the number of rows, and what identifies the file if it is a regular one.
    pub fn import(
        &mut self,
        import: &Import,
        path: &Path,
        style: &Style,
        report: &mut dyn FnMut(u64, Option<f64>),
    ) -> Result<(u64, Option<Input>), Error> {
        self.step.count_statement();
        self.inserts.forget();
        let imported = self.import_into(import, path, style, report, false)?;
        self.counters.release();
        Ok(imported)
    }

    pub(super) fn import_into(
        &mut self,
        import: &Import,
        path: &Path,
        style: &Style,
        report: &mut dyn FnMut(u64, Option<f64>),
        is_replay: bool,
    ) -> Result<(u64, Option<Input>), Error> {
        let dialect = dialect(import, style)?;
        let cannot =
            |cause: std::io::Error| Error::failed(format!("cannot read {}: {cause}", import.file));
        let file = File::open(path).map_err(cannot)?;
        let metadata = file.metadata().map_err(cannot)?;
        let numeric_columns = Arc::new(OnceLock::new());
        let (sender, messages) = mpsc::sync_channel(4);
        // A pipe may have nothing to say for ever, and an end must still get through.
        let waker = sender.clone();
        let _subscription =
            self.db.session.job().on_change(move |_| drop(waker.try_send(Message::JobChanged)));
        let converts = numeric_columns.clone();
        std::thread::Builder::new()
            .spawn(move || read(Rows::new(file, dialect), &converts, &sender))
            .map_err(cannot)?;

        let mut loader = Loader {
            sqlite: self,
            import,
            dialect,
            is_replay,
            numeric_columns,
            skip: import.skip,
            table: None,
            rows: 0,
        };
        loader.open_table()?;
        loop {
            loader.sqlite.db.session.job().check()?;
            match messages.recv().map_err(Error::failed)? {
                Message::Batch(batch) => {
                    loader.load(&batch)?;
                    report(
                        loader.rows,
                        metadata
                            .is_file()
                            .then(|| batch.position as f64 / metadata.len().max(1) as f64),
                    );
                }
                Message::Fault(fault) => return Err(loader.in_file(fault)),
                Message::JobChanged => {}
                Message::Done(_) if loader.table.is_none() => {
                    return Err(
                        loader.in_file((1, "the file has no header to make the table from".into()))
                    );
                }
                Message::Done(hash) => {
                    return Ok((
                        loader.rows,
                        metadata.is_file().then(|| Input { stamp: Stamp::of(&metadata), hash }),
                    ));
                }
            }
        }
    }
}

fn read(
    mut rows: Rows<File>,
    numeric_columns: &OnceLock<Vec<bool>>,
    sender: &mpsc::SyncSender<Message>,
) {
    let last = loop {
        match rows.next_batch() {
            Ok(Some(mut batch)) => {
                numeric_columns
                    .get()
                    .into_iter()
                    .for_each(|is_numeric| batch.convert_numbers(is_numeric));
                if sender.send(Message::Batch(batch)).is_err() {
                    return;
                }
            }
            Ok(None) => break Message::Done(rows.hash()),
            Err(fault) => break Message::Fault(fault),
        }
    };
    let _ = sender.send(last);
}

struct Table {
    shape: Shape,
    one: Prepared,
    many: Prepared,
    rows_in_many: usize,
}

struct Loader<'a> {
    sqlite: &'a mut Sqlite,
    import: &'a Import,
    dialect: Dialect,
    is_replay: bool,
    numeric_columns: Arc<OnceLock<Vec<bool>>>,
    skip: u64,
    table: Option<Table>,
    rows: u64,
}

impl Loader<'_> {
    fn in_file(&self, (line, cause): Fault) -> Error {
        Error::failed(cause).at(&Place { file: self.import.file.as_str().into(), line })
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
        let Some(((schema, name), kind)) =
            find_table(db, self.import.schema.as_deref(), &self.import.table)?
        else {
            return Ok(());
        };
        let mut query = db
            .connection
            .prepare("SELECT name, upper(type) FROM pragma_table_xinfo(?1, ?2) WHERE NOT hidden")?;
        let columns = query.query_map([&name, &schema], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let (names, types): (Vec<String>, Vec<String>) = columns.collect::<Result<_, _>>()?;
        drop(query);
        if kind == "table" {
            let _ = self
                .numeric_columns
                .set(types.iter().map(|declared| has_numeric_affinity(declared)).collect());
        }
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
            Some(Table { shape: Shape::new(names, self.dialect), one, many, rows_in_many });
        Ok(())
    }

    fn load(&mut self, batch: &Batch) -> Result<(), Error> {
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
                        .map_err(|cause| self.in_file((row.line, cause)))?;
                    self.prepare(&sql)
                        .map_err(|error| self.in_file((row.line, error.message)))?
                        .execute([])?;
                    self.open_table()?;
                    continue;
                }
            };
            rows.extend(taken.map_err(|fault| self.in_file(fault))?.then_some(row));
        }
        let Some(table) = &mut self.table else { return Ok(()) };
        match table.insert(batch, &rows) {
            Ok(()) => self.rows += rows.len() as u64,
            Err((line, error)) if error.kind == Kind::Failed && error.state.is_none() => {
                return Err(self.in_file((line, error.message)));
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
