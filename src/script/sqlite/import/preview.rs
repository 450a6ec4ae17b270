//! What the start of a file tells of its import before anything runs.

use std::fs::File;
use std::path::Path;

use super::rows::{Batch, Dialect, Rows};
use super::shape::{self, Shape};
use super::{columns, dialect, in_file};
use crate::script::Error;
use crate::script::console::Style;
use crate::script::sqlite::db::{Db, Object};
use crate::script::text::Import;

pub(in crate::script::sqlite) struct Preview<'a> {
    import: &'a Import,
    dialect: Dialect,
    batch: Batch,
}

impl<'a> Preview<'a> {
    /// `None` if the file cannot be read, or is a pipe, which can be read only once.
    pub fn of(import: &'a Import, style: &Style) -> Result<Option<Self>, Error> {
        let dialect = dialect(import, style)?;
        let path = Path::new(&import.file);
        let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { return Ok(None) };
        let batch =
            Rows::new(file, dialect).next_batch().map_err(|fault| in_file(import, fault))?;
        Ok(Some(Self { import, dialect, batch: batch.unwrap_or_default() }))
    }

    /// Makes the missing table from the header.
    pub fn create_table(&self, db: &Db) -> Result<(), Error> {
        let Self { import, dialect, batch } = self;
        let header =
            batch.rows.iter().skip(import.skip as usize).find(|row| !row.fields.is_empty());
        let header = header.ok_or_else(|| in_file(import, (1, shape::NO_HEADER.into())))?;
        let sql = shape::create_table(import, batch, header, *dialect)
            .map_err(|cause| in_file(import, (header.line, cause)))?;
        Ok(db.connection.execute_batch(&sql)?)
    }

    /// Holds the first rows against a table that is there.
    pub fn check(&self, db: &Db, table: &Object, kind: &str) -> Result<(), Error> {
        let Self { import, dialect, batch } = self;
        let (names, types) = columns(db, table, kind)?;
        let mut shape = Shape::new(names, &types, *dialect);
        let checked = (0..).zip(&batch.rows).try_for_each(|(index, row)| {
            if index < import.skip {
                shape.check_skipped(batch, row)
            } else {
                shape.takes(batch, row).map(drop)
            }
        });
        checked.map_err(|fault| in_file(import, fault))
    }
}
