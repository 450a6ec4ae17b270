//! `CREATE TABLE … AS`, whose rows SQLite neither counts nor reports as it writes them.

use super::Sqlite;
use super::classify::split_create_as;
use super::db::Effects;
use super::import::find_table;
use crate::script::Error;
use crate::script::checkpoint::table::quote;
use crate::script::console::Discard;

impl Sqlite {
    /// Runs `sql` and gives its number of rows, if it makes a new table from a query.
    pub(super) fn create_as(&mut self, sql: &str, effects: &Effects) -> Result<Option<u64>, Error> {
        let (Some((schema, name)), Some((create, query))) =
            (effects.created.first(), split_create_as(sql))
        else {
            return Ok(None);
        };
        if find_table(&self.db, Some(schema), name)?.is_some() {
            return Ok(None);
        }
        // One row over the limit shows that the table must not commit, and the query may be endless.
        let capped = self.runaway.limit().map(|most| {
            let one_over = most.saturating_add(1).min(i64::MAX as u64);
            format!("{create} AS SELECT * FROM ({query}\n) LIMIT {one_over}")
        });
        self.db.run(&mut self.db.prepare(capped.as_deref().unwrap_or(sql))?.0, &mut Discard)?;

        // The new rowids run from 1, which spares a scan unless a column has taken their name.
        let count = format!(
            "SELECT CASE WHEN EXISTS (SELECT 1 FROM pragma_table_info(?1, ?2) WHERE lower(name) = '_rowid_') \
             THEN (SELECT count(*) FROM {0}) ELSE ifnull((SELECT max(_rowid_) FROM {0}), 0) END",
            format_args!("{}.{}", quote(schema), quote(name))
        );
        let rows: i64 = self.db.connection.query_row(&count, [name, schema], |row| row.get(0))?;
        self.runaway.refuse_over(rows as u64, &self.db.session)?;
        Ok(Some(rows as u64))
    }
}
