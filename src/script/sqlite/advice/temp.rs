//! TEMP tables that a resume could not rebuild, because a later step changes their input.

use std::collections::{BTreeMap, BTreeSet};

use crate::script::Step;
use crate::script::sqlite::db::{Effects, Object};

#[derive(Default)]
pub(super) struct TempTables {
    /// For each TEMP table, the real ones that it was made from, directly or not.
    sources: BTreeMap<Object, BTreeSet<Object>>,
    /// Each TEMP table whose input has been written since, with that input and the step.
    outdated: BTreeMap<Object, (String, usize)>,
}

impl TempTables {
    /// Gives a warning for each outdated table that the statement reads.
    pub fn follow(&mut self, step: &Step, effects: &Effects) -> Vec<String> {
        let is_users = |table: &&Object| !table.1.starts_with("sqlite_");
        for table in effects.writes.iter().filter(is_users) {
            if table.0 == "temp" {
                self.fill(
                    table,
                    effects.reads.keys().filter(is_users),
                    effects.created.contains(table),
                );
                continue;
            }
            for (made, sources) in &mut self.sources {
                if sources.remove(table) {
                    self.outdated.insert(made.clone(), (table.1.clone(), step.number));
                }
            }
        }
        // Each chunk commits, so there the step's own writes count.
        let has_committed = |since: usize| since < step.number || step.chunk.is_some();
        let lost = self.outdated.extract_if(.., |table, (_, since)| {
            effects.reads.contains_key(table) && has_committed(*since)
        });
        lost.map(|((_, table), (source, _))| {
            format!("unsafe to stop: a resume cannot rebuild the TEMP table {table}, because {source} has changed since; make it a real table")
        })
        .collect()
    }

    fn fill<'a>(&mut self, table: &Object, reads: impl Iterator<Item = &'a Object>, is_new: bool) {
        if is_new {
            self.sources.remove(table);
            self.outdated.remove(table);
        }
        for source in reads {
            let real = match source.0.as_str() {
                "temp" => self.sources.get(source).cloned().unwrap_or_default(),
                _ => [source.clone()].into(),
            };
            self.sources.entry(table.clone()).or_default().extend(real);
        }
    }
}
