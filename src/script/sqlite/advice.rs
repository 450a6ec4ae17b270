//! What `jobend check` says of a script that would run: where a stop or a second run could hurt.

use std::collections::{BTreeMap, BTreeSet};

use super::db::{Effects, Object};
use super::lexer::tokens;
use super::rehearsal::{Audience, Rehearsal};
use crate::script::finding::Finding;
use crate::script::text::{Body, Command, Directive, Item};
use crate::script::{Error, Kind, Options, Place, Script, Step};

/// Goes through the script without running it.
pub(in crate::script) fn inspect(
    script: &Script,
    options: &Options,
) -> Result<Vec<Finding>, Error> {
    let mut advisor = Advisor::default();
    Rehearsal::new(options)?.run(script, &mut advisor)?;
    Ok(advisor.findings)
}

/// The tables that `on end` writes, which a stopped run therefore leaves different.
pub(crate) fn written_on_end(
    script: &Script,
    options: &Options,
) -> Result<BTreeSet<String>, Error> {
    let mut advisor = Advisor::default();
    Rehearsal::new(options)?.run(script, &mut advisor)?;
    Ok(advisor.written_on_end)
}

#[derive(Default)]
struct Advisor {
    findings: Vec<Finding>,
    /// Tables that have been dropped or emptied and not yet filled, with the step that did it.
    cleared: BTreeMap<Object, (usize, Place)>,
    /// Tables whose rows the script owns or deletes from, or about which it has been warned.
    settled: BTreeSet<Object>,
    /// Each table that a TEMP table was made from.
    sources: BTreeMap<Object, BTreeSet<Object>>,
    /// Each TEMP table whose input has been written since, with that input.
    outdated: BTreeMap<Object, (String, usize)>,
    /// Whether something has run that may supply tables or functions.
    is_guessing: bool,
    written_on_end: BTreeSet<String>,
}

impl Advisor {
    fn warn(&mut self, place: &Place, message: String) {
        self.findings.push(Finding::warning(place, message));
    }

    fn watch_replacement(
        &mut self,
        step: &Step,
        item: &Item,
        sql: &str,
        effects: &Effects,
        table: &Object,
    ) {
        let verb = |word| tokens(sql).next().is_some_and(|verb| verb.is(word));
        let has = |words: &[&str]| tokens(sql).any(|token| token.is_any(words));
        let name = &table.1;
        if verb("DROP") || (verb("DELETE") && !has(&["WHERE"])) {
            self.cleared.insert(table.clone(), (step.number, item.place.clone()));
        }
        if !effects.inserts.contains(table) || effects.created.contains(table) {
            self.settled.extend((!verb("UPDATE")).then(|| table.clone()));
        }
        let fills = effects.inserts.contains(table)
            || (effects.created.contains(table) && has(&["SELECT"]));
        if !fills {
            return;
        }
        if let Some((_, place)) =
            self.cleared.remove(table).filter(|(number, _)| *number != step.number)
        {
            self.warn(&place, format!("unsafe to stop: {name} is gone or empty until a later step fills it at {}; put both in one step", item.place));
        }
        if !has(&["REPLACE", "IGNORE", "CONFLICT", "EXISTS"]) && self.settled.insert(table.clone())
        {
            self.warn(&item.place, format!("unsafe to repeat: a second run adds these rows to {name} again, unless both have the same --key"));
        }
    }

    fn watch_temp_tables(&mut self, step: &Step, item: &Item, effects: &Effects) {
        for table in effects.reads.keys() {
            if let Some((source, _)) =
                self.outdated.get(table).filter(|(_, since)| *since < step.number)
            {
                let message = format!(
                    "unsafe to stop: a resume cannot rebuild the TEMP table {}, because {source} has changed since; make it a real table",
                    table.1
                );
                self.warn(&item.place, message);
                self.outdated.remove(table);
            }
        }
        for table in &effects.writes {
            if table.0 == "temp" && !table.1.starts_with("sqlite_") {
                for source in effects
                    .reads
                    .keys()
                    .filter(|source| source.0 != "temp" && !source.1.starts_with("sqlite_"))
                {
                    self.sources.entry(source.clone()).or_default().insert(table.clone());
                }
            }
            for made in self.sources.remove(table).unwrap_or_default() {
                self.outdated.insert(made, (table.1.clone(), step.number));
            }
        }
    }
}

impl Audience for Advisor {
    fn fault(&mut self, fault: Error) {
        let is_certain = fault.kind == Kind::Refused || !self.is_guessing;
        self.findings.push(if is_certain { Finding::error(fault) } else { Finding::doubt(fault) });
    }

    fn item(&mut self, step: &Step, item: &Item, effects: &Effects) {
        let sql = match &item.body {
            Body::Command(Command::Shell(_), _) => {
                self.is_guessing = true;
                return self.warn(
                    &item.place,
                    "unsafe to repeat: after a stop or a crash this command may run a second time"
                        .into(),
                );
            }
            Body::Command(Command::Load(Some(_)), _) => return self.is_guessing = true,
            Body::Statement(statement) => &statement.sql,
            Body::Command(..) => "",
            Body::Directive(Directive::Step(_) | Directive::Chunk(_) | Directive::OnEnd) => return,
        };
        if step.number == 0 {
            return self
                .written_on_end
                .extend(effects.writes.iter().map(|(_, table)| table.clone()));
        }
        if let [drop, kind, .., name] = tokens(sql).take(8).collect::<Vec<_>>()[..]
            && drop.is("DROP")
            && kind.is("TABLE")
            && effects.writes.is_empty()
        {
            // There is no such table yet, and on a second run there will be.
            self.settled.insert(("main".into(), name.unquoted().into()));
        }
        self.watch_temp_tables(step, item, effects);
        for table in effects
            .writes
            .iter()
            .filter(|(schema, name)| schema != "temp" && !name.starts_with("sqlite_"))
        {
            let may_exist =
                effects.created.contains(table) && tokens(sql).any(|token| token.is("EXISTS"));
            if !may_exist {
                self.watch_replacement(step, item, sql, effects, table);
            }
        }
    }
}
