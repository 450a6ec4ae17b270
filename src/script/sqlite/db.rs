//! A connection with the shell's defaults, which reports what each statement touches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::ValueRef;

use super::classify::STORED_PRAGMAS;
use super::lexer::tokens;
use super::raw::Prepared;
use super::{math, series};
use crate::end::{Job, lock};
use crate::functions::Session;
use crate::script::Error;
use crate::script::checkpoint::table;
use crate::script::console::{Cell, Sink};

/// Functions whose call changes the session.
const SETTERS: [&str; 2] = ["job_config", "job_listen"];

/// Functions that may answer differently when a statement is run again.
pub(super) const UNREPEATABLE: [&str; 15] = [
    "changes",
    "current_date",
    "current_time",
    "current_timestamp",
    "date",
    "datetime",
    "julianday",
    "last_insert_rowid",
    "random",
    "randomblob",
    "strftime",
    "time",
    "timediff",
    "total_changes",
    "unixepoch",
];

/// Pragmas whose argument only picks what to report or to tidy.
const REPORTS: [&str; 12] = [
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "optimize",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
    "wal_checkpoint",
];

/// A schema and a name in it.
pub(super) type Object = (String, String);

/// What SQLite's authorizer has said of a statement, its triggers included.
#[derive(Clone, Default)]
pub(super) struct Effects {
    pub writes: BTreeSet<Object>,
    /// With the number of times that a column of it is named.
    pub reads: BTreeMap<Object, usize>,
    pub created: BTreeSet<Object>,
    pub inserts: BTreeSet<Object>,
    pub updates: BTreeSet<(Object, String)>,
    pub changes_session: bool,
    pub is_unrepeatable: bool,
    /// A pragma that was given a value: its schema, name and value.
    pub pragma: Option<(Option<String>, String, String)>,
    is_temp_trigger: bool,
}

impl Effects {
    pub fn of_session() -> Self {
        Self { changes_session: true, ..Self::default() }
    }

    fn note(&mut self, context: &AuthContext<'_>) -> Authorization {
        let object =
            |name: &str| (context.database_name.unwrap_or("main").to_owned(), name.to_owned());
        match context.action {
            // SQLite goes on to name the schema of the trigger's table, which it does not write.
            AuthAction::CreateTempTrigger { .. } => self.is_temp_trigger = true,
            AuthAction::Insert { .. }
                if self.is_temp_trigger && context.database_name != Some("temp") => {}
            AuthAction::Insert { table_name } => {
                self.inserts.insert(object(table_name));
                self.writes.insert(object(table_name));
            }
            AuthAction::Update { table_name, column_name } => {
                self.updates.insert((object(table_name), column_name.into()));
                self.writes.insert(object(table_name));
            }
            AuthAction::Delete { table_name } => drop(self.writes.insert(object(table_name))),
            AuthAction::Read { table_name, column_name } => {
                *self.reads.entry(object(table_name)).or_default() +=
                    usize::from(!column_name.is_empty());
            }
            AuthAction::CreateTable { table_name } | AuthAction::CreateTempTable { table_name } => {
                self.created.insert(object(table_name));
                self.writes.insert(object(table_name));
            }
            AuthAction::Detach { .. } | AuthAction::Savepoint { .. } => self.changes_session = true,
            AuthAction::Function { function_name } => {
                self.changes_session |= SETTERS.contains(&function_name);
                self.is_unrepeatable |= UNREPEATABLE.contains(&function_name);
            }
            AuthAction::Pragma { pragma_name, pragma_value: Some(value) } => {
                let name = pragma_name.to_ascii_lowercase();
                if STORED_PRAGMAS.contains(&&*name) {
                    self.writes.insert(object("sqlite_master"));
                } else if !REPORTS.contains(&&*name) {
                    self.changes_session = true;
                    self.pragma = Some((
                        context.database_name.map(str::to_owned),
                        name,
                        value.to_ascii_lowercase(),
                    ));
                }
            }
            _ => {}
        }
        Authorization::Allow
    }

    /// Whether it asks for a journal with which a stop or a kill would corrupt a file.
    pub fn drops_journal(&self) -> bool {
        matches!(&self.pragma, Some((_, name, mode)) if name == "journal_mode" && ["off", "memory"].iter().any(|bad| bad.starts_with(mode)))
    }

    /// Whether it is an INSERT, UPDATE or DELETE, as opposed to a change of schema.
    pub fn changes_rows(&self) -> bool {
        !self.writes.is_empty()
            && !self
                .writes
                .iter()
                .any(|(_, table)| table.ends_with("_master") && table.starts_with("sqlite_"))
    }
}

pub(super) struct Db {
    pub connection: Rc<Connection>,
    pub session: Arc<Session>,
    params: BTreeMap<String, String>,
    effects: Arc<Mutex<Effects>>,
}

impl Db {
    /// Without `obeys_pragmas`, no pragma takes effect, which many do as they are prepared.
    pub fn new(
        connection: Connection,
        job: &Job,
        params: &BTreeMap<String, String>,
        obeys_pragmas: bool,
    ) -> Result<Self, Error> {
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
        math::register(&connection)?;
        series::register(&connection)?;
        let session = crate::sqlite::attach(&connection, job)?;
        let effects = Arc::new(Mutex::new(Effects::default()));
        let noted = effects.clone();
        #[allow(unused_mut, reason = "only later versions of rusqlite need it")]
        let mut connection = connection;
        connection.authorizer(Some(move |context: AuthContext<'_>| {
            let verdict = lock(&noted).note(&context);
            match context.action {
                AuthAction::Pragma { pragma_name, .. }
                    if !obeys_pragmas
                        && !REPORTS.contains(&pragma_name)
                        && !["function_list", "writable_schema"].contains(&pragma_name) =>
                {
                    Authorization::Ignore
                }
                _ => verdict,
            }
        }))?;
        Ok(Self { connection: connection.into(), session, params: params.clone(), effects })
    }

    pub fn prepare(&self, sql: &str) -> rusqlite::Result<(Prepared, Effects)> {
        let prepare = || {
            *lock(&self.effects) = Effects::default();
            Prepared::new(&self.connection, sql)
                .map(|prepared| (prepared, std::mem::take(&mut *lock(&self.effects))))
        };
        let (mut prepared, mut effects) = prepare()?;
        if effects.writes.len() > 1 {
            // On its first use a virtual table prepares writes of its own, which it may never run.
            (prepared, effects) = prepare()?;
        }
        if tokens(sql).next().is_some_and(|verb| verb.is("ANALYZE")) {
            // Statistics can be gathered twice, so they need not commit with a checkpoint.
            effects.writes.clear();
        }
        Ok((prepared, effects))
    }

    /// Runs a statement of the script, with the job's parameters.
    pub fn run(&self, prepared: &mut Prepared, results: &mut dyn Sink) -> Result<(), Error> {
        let columns = prepared.column_names();
        if !columns.is_empty() {
            results.columns(columns)?;
        }
        let names = prepared.parameter_names();
        let values = names.iter().map(|name| name.get(1..).and_then(|name| self.params.get(name)));
        prepared.run(values.map(|text| text.map_or(ValueRef::Null, |text| typed(text))), |row| {
            results.row(row)
        })
    }

    /// The text of an expression that names a file.
    pub fn evaluate(&self, expression: &str) -> Result<String, Error> {
        struct First(String);
        impl Sink for First {
            fn columns(&mut self, _: Vec<String>) -> Result<(), Error> {
                Ok(())
            }

            fn row(&mut self, cells: &[Cell<'_>]) -> Result<(), Error> {
                self.0 = String::from_utf8_lossy(cells[0].bytes()).into();
                Ok(())
            }
        }
        let mut first = First(String::new());
        self.run(&mut self.prepare(&format!("SELECT ({expression}\n)"))?.0, &mut first)?;
        Ok(first.0)
    }

    /// The schemas that are files, with their paths.
    pub fn files(&self) -> rusqlite::Result<BTreeMap<String, PathBuf>> {
        table::files(&self.connection)
    }
}

/// A parameter is a number if it reads back the same as one, so `7` is and `007` is not. As text,
/// `7` would compare greater than every number.
fn typed(text: &str) -> ValueRef<'_> {
    match (text.parse::<i64>(), text.parse::<f64>()) {
        (Ok(number), _) if number.to_string() == text => ValueRef::Integer(number),
        (_, Ok(number)) if number.is_finite() && format!("{number:?}") == text => {
            ValueRef::Real(number)
        }
        _ => ValueRef::Text(text.as_bytes()),
    }
}
