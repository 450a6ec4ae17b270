//! Writes that a stop would leave half done, or that a second run would do twice.

use std::collections::{BTreeMap, BTreeSet};

use crate::script::finding::Finding;
use crate::script::sqlite::classify::split_create_as;
use crate::script::sqlite::db::{Db, Effects, Object};
use crate::script::sqlite::lexer::{Token, tokens};
use crate::script::{Place, Step};

/// Tables are known by [`folded`] names.
#[derive(Default)]
pub(super) struct Writes {
    /// Tables that have been dropped or emptied and not yet filled, with the step that did it.
    cleared: BTreeMap<Object, (usize, Place)>,
    /// Tables whose rows the script owns or deletes from, or about which it has been warned.
    settled: BTreeSet<Object>,
    /// These lapse if the script clears the table later, since it was only for staging.
    warnings: BTreeMap<Object, Vec<Finding>>,
}

fn folded(schema: &str, name: &str) -> Object {
    (schema.to_ascii_lowercase(), name.to_ascii_lowercase())
}

impl Writes {
    pub fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.warnings.into_values().flatten()
    }

    /// `sql` is empty for a dot command.
    pub fn follow(&mut self, db: &Db, step: &Step, place: &Place, sql: &str, effects: &Effects) {
        let head: Vec<Token<'_>> = tokens(sql).take(9).collect();
        let is_verb = |word| head.first().is_some_and(|verb| verb.is(word));
        let real_schema =
            || effects.writes.iter().map(|(schema, _)| schema).find(|schema| *schema != "temp");
        match &head[..] {
            [.., old, rename, to, new]
                if is_verb("ALTER") && rename.is("RENAME") && to.is("TO") =>
            {
                let Some(schema) = real_schema() else { return };
                self.clear(folded(schema, &old.unquoted()), step, place);
                self.settled.insert(folded(schema, &new.unquoted()));
                return self.fill(&(schema.clone(), new.unquoted().into()), step, place);
            }
            // There is no such table yet, and on a second run there will be.
            [_, kind, .., schema, dot, name]
                if is_verb("DROP") && kind.is("TABLE") && effects.writes.is_empty() =>
            {
                let schema = if dot.is(".") { schema.unquoted() } else { "main".into() };
                return self.clear(folded(&schema, &name.unquoted()), step, place);
            }
            _ => {}
        }
        let is_real = |(schema, name): &&Object| schema != "temp" && !name.starts_with("sqlite_");
        for table in effects.writes.iter().filter(is_real) {
            let key = folded(&table.0, &table.1);
            let mut updates =
                effects.updates.iter().filter(|(updated, _)| updated == table).peekable();
            if effects.created.contains(table) {
                // With IF NOT EXISTS, a second run finds the first one's rows.
                if !has_pair(head.iter().copied(), "IF", &["NOT"]) {
                    self.settled.insert(key);
                }
                if split_create_as(sql).is_some() {
                    self.fill(table, step, place);
                }
            } else if effects.inserts.contains(table) || updates.peek().is_some() {
                let inserts = effects.inserts.contains(table);
                if inserts {
                    self.fill(table, step, place);
                }
                if self.settled.contains(&key) {
                    continue;
                }
                let columns: Vec<&str> = updates.map(|(_, column)| &**column).collect();
                let harm = match accumulated(sql, &columns) {
                    Some(column) => format!("changes {}.{column} again", table.1),
                    None if inserts && !skips_old_rows(db, sql, effects, table) => {
                        format!("adds these rows to {} again", table.1)
                    }
                    None => continue,
                };
                let message = format!(
                    "unsafe to repeat: a second run {harm}, unless both have the same --key"
                );
                self.warnings
                    .entry(key.clone())
                    .or_default()
                    .push(Finding::warning(place, message));
                self.settled.insert(key);
            } else if is_verb("DROP")
                || (is_verb("DELETE") && !tokens(sql).any(|token| token.is("WHERE")))
            {
                self.clear(key, step, place);
            } else {
                self.settled.insert(key);
            }
        }
    }

    fn clear(&mut self, key: Object, step: &Step, place: &Place) {
        self.warnings.remove(&key);
        self.settled.insert(key.clone());
        self.cleared.entry(key).or_insert((step.number, place.clone()));
    }

    fn fill(&mut self, (schema, name): &Object, step: &Step, place: &Place) {
        let key = folded(schema, name);
        if let Some((_, cleared)) =
            self.cleared.remove(&key).filter(|(since, _)| *since != step.number)
        {
            let fix = match step.chunk {
                Some(_) => "fill a new table, and rename it in the step that drops the old one",
                None => "put both in one step",
            };
            let message = format!(
                "unsafe to stop: {name} is gone or empty until a later step fills it at {place}; {fix}"
            );
            self.warnings.entry(key).or_default().push(Finding::warning(&cleared, message));
        }
    }
}

fn has_pair<'a>(mut tokens: impl Iterator<Item = Token<'a>>, first: &str, second: &[&str]) -> bool {
    let mut follows = false;
    tokens.any(|token| std::mem::replace(&mut follows, token.is(first)) && token.is_any(second))
}

/// Whether an INSERT looks at what the table has, by itself or through a unique key.
fn skips_old_rows(db: &Db, sql: &str, effects: &Effects, table: &Object) -> bool {
    if effects.reads.contains_key(table)
        && tokens(sql).any(|token| token.is_any(&["WHERE", "EXCEPT"]))
    {
        return true;
    }
    let has_key = "SELECT 1 FROM pragma_table_info(?1, ?2) WHERE pk UNION ALL SELECT 1 FROM pragma_index_list(?1, ?2) WHERE \"unique\"";
    let resolves_conflicts = has_pair(tokens(sql), "OR", &["REPLACE", "IGNORE"])
        || has_pair(tokens(sql), "REPLACE", &["INTO"])
        || has_pair(tokens(sql), "ON", &["CONFLICT"]);
    resolves_conflicts && db.connection.query_row(has_key, [&table.1, &table.0], |_| Ok(())).is_ok()
}

/// A column that is set as in `n = n + 1`, where no condition looks at any updated column.
fn accumulated<'a>(sql: &str, updated: &[&'a str]) -> Option<&'a str> {
    updated.first()?;
    let all: Vec<Token<'_>> = tokens(sql).skip_while(|token| !token.is("SET")).collect();
    let end = all.iter().position(|token| token.is("WHERE") && token.depth == 0);
    let (set, condition) = all.split_at(end.unwrap_or(all.len()));
    if condition.iter().any(|token| updated.iter().any(|column| token.names(column))) {
        return None;
    }
    updated.iter().copied().find(|column| {
        (0..set.len()).any(|at| match &set[at..] {
            [target, is, table, dot, old, sign, ..] if dot.is(".") && !table.is("excluded") => {
                is_accumulation([target, is, old, sign], column)
            }
            [target, is, old, sign, ..] => is_accumulation([target, is, old, sign], column),
            _ => false,
        })
    })
}

fn is_accumulation([target, is, old, sign]: [&Token<'_>; 4], column: &str) -> bool {
    target.names(column)
        && is.is("=")
        && old.names(column)
        && sign.is_any(&["+", "-", "*", "/", "|"])
}
