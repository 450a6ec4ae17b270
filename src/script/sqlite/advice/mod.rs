//! What `jobend check` says of a script that would run: where a stop or a second run could hurt.

mod temp;
mod writes;

use std::collections::BTreeSet;
use std::path::Path;

use super::db::{Db, Effects};
use super::rehearsal::{Audience, Rehearsal};
use crate::script::finding::Finding;
use crate::script::text::{Body, Command, Item, Output};
use crate::script::{Error, Kind, Options, Script, Step};
use temp::TempTables;
use writes::Writes;

/// Goes through the script without running it.
pub(in crate::script) fn inspect(
    script: &Script,
    options: &Options,
) -> Result<Vec<Finding>, Error> {
    let mut advisor = Advisor::default();
    Rehearsal::new(options)?.run(script, &mut advisor)?;
    advisor.findings.extend(advisor.writes.into_findings());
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
    writes: Writes,
    temp_tables: TempTables,
    /// Whether something has run that may supply tables, functions or files.
    is_guessing: bool,
    written_on_end: BTreeSet<String>,
}

impl Advisor {
    fn command(&mut self, command: &Command) -> Option<String> {
        match command {
            Command::Shell(_) => {
                self.lose_sight();
                return Some(
                    "unsafe to repeat: after a stop or a crash this command may run a second time"
                        .into(),
                );
            }
            Command::Load(Some(_)) => self.lose_sight(),
            Command::Output(Output { file: Some(file), .. }) if !self.is_guessing => {
                let folder = Path::new(file).parent().filter(|folder| !folder.is_empty())?;
                return (!folder.is_dir())
                    .then(|| format!("the folder {} is not there yet", folder.display()));
            }
            _ => {}
        }
        None
    }
}

impl Audience for Advisor {
    fn fault(&mut self, fault: Error) {
        let is_certain = fault.kind == Kind::Refused || !self.is_guessing;
        self.findings.push(if is_certain { Finding::error(fault) } else { Finding::doubt(fault) });
    }

    fn doubt(&mut self, fault: Error) {
        self.findings.extend((!self.is_guessing).then(|| Finding::doubt(fault)));
    }

    fn lose_sight(&mut self) {
        self.is_guessing = true;
    }

    fn item(&mut self, db: &Db, step: &Step, item: &Item, effects: &Effects) {
        if step.number == 0 {
            return self
                .written_on_end
                .extend(effects.writes.iter().map(|(_, table)| table.clone()));
        }
        let (sql, mut warnings) = match &item.body {
            Body::Statement(statement) => (&*statement.sql, Vec::new()),
            Body::Command(command, _) => ("", Vec::from_iter(self.command(command))),
            Body::Directive(_) => return,
        };
        warnings.extend(self.temp_tables.follow(step, effects));
        self.findings.extend(warnings.into_iter().map(|text| Finding::warning(&item.place, text)));
        self.writes.follow(db, step, &item.place, sql, effects);
    }
}
