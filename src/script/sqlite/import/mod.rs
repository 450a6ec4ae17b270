//! `.import`: one thread reads the file while another inserts its rows.

mod loader;
mod numbers;
mod preview;
mod rows;
mod shape;

use std::fs::{File, Metadata};
use std::path::Path;
use std::sync::{OnceLock, mpsc};

use rusqlite::OptionalExtension;

pub(super) use preview::Preview;

use super::Sqlite;
use super::db::{Db, Object};
use crate::script::checkpoint::{Input, Stamp};
use crate::script::console::Style;
use crate::script::text::{Import, Mode};
use crate::script::{Error, Place};
use loader::Loader;
use rows::{Batch, Dialect, Fault, Rows};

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
        .prepare_cached(sql)?
        .query_row((name, schema), |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))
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

/// The names of the columns that a file fills, and their types in capitals. A view's trigger or a
/// virtual table gets the text as it stands, so there the types are empty.
fn columns(
    db: &Db,
    (schema, name): &Object,
    kind: &str,
) -> rusqlite::Result<(Vec<String>, Vec<String>)> {
    let sql = "SELECT name, iif(?3 = 'table', upper(type), '') FROM pragma_table_xinfo(?1, ?2) WHERE NOT hidden";
    let mut query = db.connection.prepare_cached(sql)?;
    query
        .query_map([name, schema, kind], |row| {
            Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?))
        })?
        .collect()
}

fn in_file(import: &Import, (line, cause): Fault) -> Error {
    Error::failed(cause).at(&Place { file: import.file.as_str().into(), line })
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
        let watched = file.try_clone().map_err(cannot)?;
        let metadata = file.metadata().map_err(cannot)?;
        let job = self.db.session.job().clone();
        let mut loader = Loader::new(self, import, dialect, is_replay)?;
        let (sender, messages) = mpsc::sync_channel(4);
        // A pipe may have nothing to say for ever, and an end must still get through.
        let waker = sender.clone();
        let _subscription = job.on_change(move |_| drop(waker.try_send(Message::JobChanged)));
        let numeric_columns = loader.numeric_columns.clone();
        std::thread::Builder::new()
            .spawn(move || read(Rows::new(file, dialect), &numeric_columns, &sender))
            .map_err(cannot)?;

        let hash = loop {
            job.check()?;
            match messages.recv().map_err(Error::failed)? {
                Message::Batch(batch) => {
                    loader.load(&batch)?;
                    let fraction = batch.position as f64 / metadata.len().max(1) as f64;
                    report(loader.rows, metadata.is_file().then_some(fraction));
                }
                Message::Fault(fault) => return Err(in_file(import, fault)),
                Message::JobChanged => {}
                Message::Done(hash) => break hash,
            }
        };
        if is_written_since(&watched, &metadata) {
            return Err(Error::failed(format!(
                "{} was written while it was being read, so it may not be whole",
                import.file
            )));
        }
        let input = metadata.is_file().then(|| Input { stamp: Stamp::of(&metadata), hash });
        Ok((loader.finish()?, input))
    }
}

/// A file that has only been moved or linked is the same.
fn is_written_since(file: &File, then: &Metadata) -> bool {
    let state = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
    then.is_file() && file.metadata().is_ok_and(|now| state(&now) != state(then))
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
