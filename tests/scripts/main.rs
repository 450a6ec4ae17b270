//! `jobend run`, `check` and `drill` on SQLite, as real processes.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod attached;
mod check;
mod chunks;
mod dot_commands;
mod drill;
mod examples;
mod fuzz;
mod import;
mod last_moments;
mod limits;
mod resume;
mod running;
mod rust_steps;
mod session;
mod shell_parity;
mod stopping;
mod trials;

use rusqlite::Connection;
use rusqlite::types::Value;
use support::process::{Finished, Running, Sandbox};

/// Runs for ever, and holds nothing.
const ENDLESS: &str =
    "SELECT count(*) FROM generate_series(1, 9000000000000000000) WHERE value < 0";

/// Stops the job at this point for as long as the table `gate` has a row.
const GATE: &str = "SELECT end_job(), check_job_end() FROM gate;";

/// One script, `job.sql`, and its database, `job.db`.
struct Fixture {
    sandbox: Sandbox,
}

impl std::ops::Deref for Fixture {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fixture {
    fn new(script: &str) -> Self {
        let fixture = Self { sandbox: Sandbox::new() };
        fixture.edit(script);
        fixture
    }

    /// With `setup` run on the database, and the gate shut.
    fn gated(setup: &str, script: &str) -> Self {
        let fixture = Self::new(script);
        fixture.sql(&format!("CREATE TABLE gate AS SELECT 1 AS shut; {setup}"));
        fixture
    }

    fn edit(&self, script: &str) {
        self.write("job.sql", script.replace("{GATE}", GATE).replace("{ENDLESS}", ENDLESS));
    }

    fn open_gate(&self) {
        self.sql("DELETE FROM gate");
    }

    fn launch(&self, args: &[&str]) -> Running {
        self.start(&[&["run", "job.sql", "--db", "job.db", "--format", "csv"], args].concat())
    }

    #[track_caller]
    fn go(&self, args: &[&str]) -> Finished {
        self.launch(args).finish()
    }

    /// Stops at the gate, opens it, and gives the resume.
    #[track_caller]
    fn stop_and_resume(&self) -> Finished {
        self.go(&[]).exits(75);
        self.open_gate();
        self.go(&[])
    }

    fn open(&self, file: &str) -> Connection {
        let connection = Connection::open(self.path(file)).unwrap();
        rusqlite::vtab::series::load_module(&connection).unwrap();
        connection
    }

    #[track_caller]
    fn sql(&self, sql: &str) {
        self.open("job.db").execute_batch(sql).unwrap();
    }

    #[track_caller]
    fn query(&self, sql: &str) -> String {
        rows(&self.open("job.db"), sql)
    }

    fn tables(&self) -> String {
        self.query("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
    }

    fn files(&self) -> Vec<String> {
        let entries = self.dir().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// Columns joined by `|`, and rows by a space.
#[track_caller]
fn rows(connection: &Connection, sql: &str) -> String {
    let mut query = connection.prepare(sql).unwrap();
    let columns = query.column_count();
    let show = |value| match value {
        Value::Null => "NULL".into(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => format!("{number:?}"),
        Value::Text(text) => text,
        Value::Blob(bytes) => format!("{bytes:?}"),
    };
    let rows = query.query_map([], |row| {
        Ok((0..columns).map(|at| show(row.get_unwrap(at))).collect::<Vec<_>>().join("|"))
    });
    rows.unwrap().map(Result::unwrap).collect::<Vec<_>>().join(" ")
}

/// The schema and every row with its types, for comparing two databases.
fn contents(connection: &Connection) -> Vec<String> {
    // Whether ANALYZE makes the second depends on how SQLite was built.
    let ours = "name NOT IN ('_jobend_checkpoint', 'sqlite_stat4')";
    let mut all = vec![rows(
        connection,
        &format!("SELECT type, name FROM sqlite_master WHERE {ours} ORDER BY name"),
    )];
    let mut tables = connection
        .prepare(&format!(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND {ours} ORDER BY name"
        ))
        .unwrap();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        let mut query =
            connection.prepare(&format!("SELECT * FROM \"{}\"", table.unwrap())).unwrap();
        let columns = query.column_count();
        all.extend((0..columns).map(|at| query.column_name(at).unwrap().to_owned()));
        let rows = query.query_map([], |row| {
            Ok(format!("{:?}", (0..columns).map(|at| row.get_unwrap(at)).collect::<Vec<Value>>()))
        });
        all.extend(rows.unwrap().map(Result::unwrap));
    }
    all
}
