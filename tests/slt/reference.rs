//! `docs/sql.md` as a test.
//!
//! Each `sql` block runs on a fresh job, and one marked `sql sqlite` only on that engine. A
//! statement ends a line with `;`, and the comment lines that follow are its rows or its error.

use std::collections::BTreeSet;

use super::{Engine, Tested};

const REFERENCE: &str = include_str!("../../docs/sql.md");

/// The functions that stand in a heading.
pub fn documented() -> BTreeSet<String> {
    let headings = REFERENCE.lines().filter(|line| line.starts_with("### "));
    let calls = headings.flat_map(|heading| heading.split('`').skip(1).step_by(2));
    calls.filter_map(|call| Some(call.split_once('(')?.0.to_lowercase())).collect()
}

pub fn run_examples<E: Engine>() {
    let mut statements = 0;
    for block in REFERENCE.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language != "sql" && language != format!("sql {}", E::NAME) {
            continue;
        }
        let mut engine = Tested::<E>::new();
        let mut lines = text.lines().peekable();
        let mut sql = String::new();
        while let Some(line) = lines.next() {
            sql = sql + line + "\n";
            if line.ends_with(';') {
                let comment = || lines.next_if(|line| line.starts_with("-- "));
                let shown: Vec<_> = std::iter::from_fn(comment).map(|line| &line[3..]).collect();
                let given = match engine.rows(&sql) {
                    Ok(rows) => rows.iter().map(|row| row.join(" | ")).collect(),
                    Err(error) => vec![error.to_string()],
                };
                assert_eq!(given, shown, "{sql}");
                statements += 1;
                sql.clear();
            }
        }
        assert_eq!(sql.trim(), "", "an example lacks its semicolon");
    }
    assert!(statements > 0);
}
