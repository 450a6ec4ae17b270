use std::collections::BTreeSet;
use std::error::Error;

use jobend::Job;
use rusqlite::Connection;
use rusqlite::types::Value;

use super::{Engine, Rows, Tested, reference, run_files};

impl Engine for Connection {
    const NAME: &str = "sqlite";

    fn attach(job: &Job) -> Self {
        let db = Self::open_in_memory().unwrap();
        jobend::sqlite::attach(&db, job).unwrap();
        db
    }

    fn run(&mut self, sql: &str) -> Result<Rows, Box<dyn Error>> {
        let mut statement = self.prepare(sql)?;
        let width = statement.column_count();
        let rows =
            statement.query_map([], |row| (0..width).map(|at| row.get(at).map(show)).collect())?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

fn show(value: Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => number.to_string(),
        Value::Text(text) => text,
        Value::Blob(bytes) => format!("{bytes:?}"),
    }
}

#[test]
fn the_files_pass() {
    run_files::<Connection>();
}

#[test]
fn the_examples_of_the_reference_hold() {
    reference::run_examples::<Connection>();
}

#[test]
fn every_function_is_in_the_reference() {
    let names = |mut db: Connection| -> BTreeSet<String> {
        let sql = "SELECT name FROM pragma_function_list UNION SELECT name FROM pragma_module_list";
        db.run(sql).unwrap().into_iter().flatten().collect()
    };
    let ours = &names(Tested::new().0) - &names(Connection::open_in_memory().unwrap());
    assert!(ours.contains("is_job_ending"));
    assert_eq!(&ours - &reference::documented(), BTreeSet::new(), "these lack a heading");
}
