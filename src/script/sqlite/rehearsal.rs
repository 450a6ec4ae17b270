//! Goes through a script on empty copies of its tables, to find faults before anything runs.
//!
//! Statements that change the schema are run, and all others only prepared.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use super::chunk::{Key, rules};
use super::classify::split_create_as;
use super::db::{Db, Effects};
use super::files;
use super::import::{Preview, find_table};
use super::lexer::tokens;
use super::transaction::split_commit;
use crate::script::checkpoint::table::{self, quote};
use crate::script::console::Style;
use crate::script::text::{Body, Command, Import, Item, Output, Statement};
use crate::script::{Error, Kind, Options, Place, Script, Step};

/// A run checks the syntax of this many statements first, so that a dump is not parsed twice.
const SYNTAX_CHECKED: usize = 2000;

/// The statements that shape the schema, and so are run.
const REHEARSED: [&str; 11] = [
    "ALTER",
    "ANALYZE",
    "BEGIN",
    "COMMIT",
    "CREATE",
    "DETACH",
    "DROP",
    "END",
    "RELEASE",
    "ROLLBACK",
    "SAVEPOINT",
];

pub(super) fn needs_tables(script: &Script) -> bool {
    !script.attached.is_empty() || script.steps.iter().any(|step| step.chunk.is_some())
}

/// Refuses bad syntax, and chunks and attached files that would not be safe, after `done` steps.
pub(super) fn refuse_faults(script: &Script, options: &Options, done: usize) -> Result<(), Error> {
    if needs_tables(script) {
        let mut first = FirstRefusal(None);
        Rehearsal { done, ..Rehearsal::new(options)? }.run(script, &mut first)?;
        return first.0.map_or(Ok(()), Err);
    }
    let db = files::scratch(options)?;
    for item in script.items()?.take(SYNTAX_CHECKED) {
        match item? {
            Item { body: Body::Command(Command::Bail(false), _), .. } => break,
            Item { body: Body::Statement(statement), place } => {
                match db.prepare(&statement.sql).map_err(graded) {
                    Err(error) if error.kind == Kind::Refused => return Err(error.at(&place)),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Hears what a rehearsal finds.
pub(super) trait Audience {
    /// Those of the kind `Refused` are certain. For the others, the tables may look different by
    /// the time the step runs.
    fn fault(&mut self, fault: Error);

    /// It would fail now, and may well not by the time that the script runs.
    fn doubt(&mut self, _fault: Error) {}

    /// From here on there may be tables that the rehearsal does not know.
    fn lose_sight(&mut self) {}

    fn item(&mut self, _db: &Db, _step: &Step, _item: &Item, _effects: &Effects) {}
}

struct FirstRefusal(Option<Error>);

impl Audience for FirstRefusal {
    fn fault(&mut self, fault: Error) {
        if fault.kind == Kind::Refused {
            self.0.get_or_insert(fault);
        }
    }
}

/// Bad syntax is a refusal, since no earlier step can mend it.
fn graded(error: rusqlite::Error) -> Error {
    let mut error = Error::from(error);
    let message = &error.message;
    let is_syntax = message.ends_with(": syntax error")
        || message == "incomplete input"
        || message.starts_with("unrecognized token");
    if message.contains('\u{a0}') {
        error.message += " (there is a no-break space in that)";
    }
    if is_syntax { error.into_kind(Kind::Refused) } else { error }
}

/// How a file commits.
#[derive(Clone, Copy, Default)]
struct Journal {
    is_wal: bool,
    is_unsynced: bool,
}

pub(super) struct Rehearsal<'a> {
    db: Db,
    options: &'a Options,
    files: BTreeMap<String, Journal>,
    style: Style,
    bails: bool,
    /// The files are as this many steps have left them, and of those only the session is made again.
    done: usize,
    is_catching_up: bool,
    /// The files that the script has written so far.
    outputs: BTreeSet<PathBuf>,
    /// What the step in hand writes.
    written: BTreeSet<String>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(options: &'a Options) -> Result<Self, Error> {
        let db = files::scratch(options)?;
        let mut this = Self {
            db,
            options,
            files: BTreeMap::new(),
            style: Style::default(),
            bails: true,
            done: 0,
            is_catching_up: false,
            outputs: BTreeSet::new(),
            written: BTreeSet::new(),
        };
        if let Some(path) = files::main(options)? {
            this.copy_schema(&path, "main");
        }
        Ok(this)
    }

    /// What cannot be read or copied is left out, and the run itself will meet it.
    fn copy_schema(&mut self, path: &Path, schema: &str) {
        let copy = || -> rusqlite::Result<Journal> {
            let file = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            file.busy_timeout(std::time::Duration::ZERO)?;
            let mut objects = file.prepare("SELECT sql FROM sqlite_master WHERE sql NOT NULL AND name <> ?1 ORDER BY type <> 'table', rowid")?;
            for sql in objects.query_map([table::NAME], |row| row.get::<_, String>(0))? {
                let sql = sql?;
                let kind =
                    tokens(&sql).find(|token| token.is_any(&["TABLE", "INDEX", "VIEW", "TRIGGER"]));
                let (head, rest) = sql.split_at(kind.map_or(0, |kind| kind.end()));
                let _ = self
                    .db
                    .prepare(&format!("{head} {}.{rest}", quote(schema)))
                    .and_then(|(mut create, _)| create.execute([]));
            }
            let mode: String = file.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
            Ok(Journal { is_wal: mode == "wal", is_unsynced: false })
        };
        let journal = copy().unwrap_or_default();
        self.files.insert(schema.into(), journal);
    }

    pub fn run(&mut self, script: &Script, audience: &mut dyn Audience) -> Result<(), Error> {
        let mut items = script.items()?;
        for step in &script.steps {
            self.is_catching_up = step.number <= self.done;
            let audience =
                if self.is_catching_up { &mut FirstRefusal(None) } else { &mut *audience };
            self.step(step, &mut step.take_items(&mut items), audience)?;
        }
        script.on_end.iter().try_for_each(|(step, items)| {
            self.step(step, &mut items.iter().cloned().map(Ok), audience)
        })
    }

    fn step(
        &mut self,
        step: &Step,
        items: &mut dyn Iterator<Item = Result<Item, Error>>,
        audience: &mut dyn Audience,
    ) -> Result<(), Error> {
        let key = step.chunk.as_ref().and_then(|chunk| {
            Key::find(&self.db, chunk).map_err(|fault| audience.fault(fault.at(&step.place))).ok()
        });
        for (index, item) in items.enumerate() {
            let item = item?;
            let is_more_of_a_dump = index > SYNTAX_CHECKED
                && matches!(&item.body, Body::Statement(statement) if statement.sql.starts_with("INSERT INTO") && statement.sql.ends_with(')'));
            if is_more_of_a_dump {
                continue;
            }
            let tried = self.item(&item, audience).and_then(|effects| {
                self.follow(&effects);
                audience.item(&self.db, step, &item, &effects);
                key.as_ref().map_or(Ok(()), |key| rules::check(&self.db, key, &item))
            });
            tried.unwrap_or_else(|fault| audience.fault(fault.at(&item.place)));
        }
        let written = std::mem::take(&mut self.written);
        let is_safe = |schema: &str| {
            self.files.get(schema).is_some_and(|file| !file.is_wal && !file.is_unsynced)
        };
        if written.len() > 1
            && !(self.files.contains_key("main") && written.iter().all(|schema| is_safe(schema)))
        {
            audience.fault(split_commit(&written).at(&step.place));
        }
        Ok(())
    }

    fn item(&mut self, item: &Item, audience: &mut dyn Audience) -> Result<Effects, Error> {
        let mut effects = Effects::default();
        match &item.body {
            Body::Statement(statement) => match self.statement(statement) {
                Err(fault) if !self.bails => return Err(fault.into_kind(Kind::Failed)),
                tried => effects = tried?,
            },
            Body::Command(Command::Attach { file, rest, .. }, _) => {
                self.db
                    .connection
                    .execute(&format!("ATTACH ':memory:' {rest}"), [])
                    .map_err(graded)?;
                let schema =
                    tokens(rest).nth(1).map_or_default(|name| name.unquoted().into_owned());
                self.files.remove(&schema);
                if let Some(path) =
                    files::locate(&files::attach_name(&self.db.evaluate(file)?, self.options)?)
                {
                    self.copy_schema(&path, &schema);
                }
            }
            Body::Command(Command::Import(import), _) => {
                if let Err(fault) = self.import(import, &item.place, audience) {
                    audience.fault(fault.at(&item.place));
                }
                let table = find_table(&self.db, import.schema.as_deref(), &import.table)?;
                effects.inserts.extend(table.map(|(table, _)| table));
                effects.writes.clone_from(&effects.inserts);
            }
            Body::Command(Command::Output(Output { file: Some(file), .. }), _) => {
                self.outputs.extend(std::path::absolute(file));
            }
            Body::Command(Command::Bail(on), _) => self.bails = *on,
            Body::Command(command, _) => drop(self.style.apply(command)),
            Body::Directive(_) => {}
        }
        Ok(effects)
    }

    fn import(
        &self,
        import: &Import,
        place: &Place,
        audience: &mut dyn Audience,
    ) -> Result<(), Error> {
        let Import { file, table: name, .. } = import;
        let is_output = std::path::absolute(file).is_ok_and(|path| self.outputs.contains(&path));
        let table = find_table(&self.db, import.schema.as_deref(), name)?;
        if is_output && table.is_some() {
            return Ok(());
        }
        match (Preview::of(import, &self.style)?, table) {
            (Some(preview), Some((table, kind))) => preview.check(&self.db, &table, &kind)?,
            (Some(preview), None) => preview.create_table(&self.db)?,
            (None, Some(_)) if Path::new(file).exists() => {}
            (None, Some(_)) => {
                audience.doubt(Error::failed(format!("{file} is not there yet")).at(place))
            }
            (None, None) => {
                if is_output || Path::new(file).exists() {
                    audience.lose_sight();
                }
                return Err(Error::failed(format!(
                    "{file} cannot be read yet, so the columns of {name} are unknown"
                )));
            }
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<Effects, Error> {
        let sql = &statement.sql;
        let (mut prepared, effects) = self.db.prepare(sql).map_err(graded)?;
        let is_in_files = self.is_catching_up
            && effects.writes.iter().any(|(schema, _)| self.files.contains_key(schema));
        if is_in_files || !tokens(sql).next().is_some_and(|verb| verb.is_any(&REHEARSED)) {
            return Ok(effects);
        }
        if let Some((create, query)) = split_create_as(sql) {
            // The query may be endless, and only its columns are wanted.
            let columns = self.db.prepare(&format!("SELECT * FROM ({query}\n)"))?.0.column_names();
            let columns: Vec<String> = columns.iter().map(|name| quote(name)).collect();
            prepared = self.db.prepare(&format!("{create}({})", columns.join(", ")))?.0;
        }
        prepared.execute([])?;
        Ok(effects)
    }

    fn follow(&mut self, effects: &Effects) {
        self.written.extend(
            effects
                .writes
                .iter()
                .map(|(schema, _)| schema)
                .filter(|schema| self.files.contains_key(*schema))
                .cloned(),
        );
        let Some((schema, name, value)) =
            effects.pragma.as_ref().filter(|_| !effects.drops_journal())
        else {
            return;
        };
        for (file, journal) in &mut self.files {
            match name.as_str() {
                "journal_mode" if schema.as_ref().is_none_or(|schema| schema == file) => {
                    journal.is_wal = value == "wal"
                }
                "synchronous" if schema.as_deref().unwrap_or("main") == file => {
                    journal.is_unsynced = ["0", "off", "no", "false"].contains(&&**value)
                }
                _ => {}
            }
        }
    }
}
