//! What a script will write, read from its text: the checkpoint's home is needed before it runs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast::{ObjectName, Statement as Sql, TableObject};
use datafusion::sql::sqlparser::dialect::GenericDialect;

use super::bind::parse_text;
use crate::datafusion::output::{overlap, resolve};
use crate::script::text::{Body, Item, mentions};
use crate::script::{Error, Options, Place, Script};

/// Stands around the name of a parameter in a path. A script cannot hold one.
const UNKNOWN: char = '\0';

#[derive(Clone)]
struct Output {
    path: PathBuf,
    is_folder: bool,
    /// The nearest folder above it that is the same whatever the parameters.
    home: PathBuf,
    /// The parameter that its path starts with, and which moves its home too.
    leader: Option<String>,
}

pub(super) struct Places {
    /// The folders in which the checkpoint may be, the best first. None if no file is written.
    pub homes: Vec<PathBuf>,
    pub outputs: BTreeSet<PathBuf>,
}

pub(super) fn places(script: &Script, options: &Options) -> Result<Places, Error> {
    let mut survey = Survey::default();
    for item in script.items()? {
        let Item { place, body: Body::Statement(statement) } = item? else { continue };
        let value = |name: &str| options.params.get(name).cloned();
        let parsed = [
            parse_text(&statement.sql, &GenericDialect, None, &mut |name, _| value(name)),
            parse_text(&statement.sql, &GenericDialect, None, &mut |name, _| {
                Some(format!("{UNKNOWN}{name}{UNKNOWN}"))
            }),
        ];
        match parsed {
            [Ok(bound), Ok(open)] => {
                survey.take_reads(&statement.sql, &bound);
                survey.take(&bound, &open, &place).map_err(|error| error.at(&place))?;
            }
            // Another dialect may yet make sense of it.
            _ => survey.is_unsure = true,
        }
    }
    survey.refuse_files_among_parts()?;
    // A checkpoint that moved with a parameter would not be found when that has changed.
    survey.written.sort_by_key(|output| output.leader.is_some());
    if let ([Output { leader: Some(first), .. }, rest @ ..], None) =
        (&survey.written[..], &options.state)
        && rest.iter().any(|output| output.leader.as_ref() != Some(first))
    {
        return Err(Error::refused(
            "parameters place the outputs apart, which leaves the checkpoint no home: pass --state DIR",
        ));
    }
    let mut homes: Vec<_> =
        survey.written.iter().map(|output| survey.outside_outputs(&output.home)).collect();
    homes.dedup();
    if homes.is_empty() && survey.is_unsure && script.writes() {
        homes.push(std::env::current_dir().map_err(Error::failed)?);
    }
    if let Some(state) = options.state.as_ref().filter(|_| !homes.is_empty()) {
        homes = vec![std::path::absolute(state).map_err(Error::refused)?];
    }
    Ok(Places { homes, outputs: survey.written.into_iter().map(|output| output.path).collect() })
}

#[derive(Default)]
struct Survey {
    tables: HashMap<String, Vec<Output>>,
    written: Vec<Output>,
    /// The folders that a COPY replaces, with its format.
    replaced: Vec<(PathBuf, String, Place)>,
    /// Those of them that no statement has read since.
    unread: HashMap<PathBuf, Place>,
    is_unsure: bool,
}

impl Survey {
    /// Takes one statement, with its parameters and with their names in their place.
    fn take(&mut self, bound: &Parsed, open: &Parsed, place: &Place) -> Result<(), Error> {
        match (bound, open) {
            (Parsed::Explain(bound), Parsed::Explain(open)) if bound.options.analyze => {
                self.take(&bound.statement, &open.statement, place)?
            }
            (Parsed::CopyTo(bound), Parsed::CopyTo(open)) => {
                let Some(mut output) = Output::at(&bound.target, &open.target) else {
                    return Ok(());
                };
                output.is_folder |= !bound.partitioned_by.is_empty();
                output.is_folder &=
                    !bound.options.iter().any(|(key, _)| key == "single_file_output");
                if output.is_folder {
                    self.take_folder(&output.path, bound.stored_as.as_ref(), place)?;
                }
                self.written.push(output);
            }
            (Parsed::CreateExternalTable(bound), Parsed::CreateExternalTable(open)) => {
                let locations = bound
                    .locations
                    .iter()
                    .zip(&open.locations)
                    .filter_map(|(bound, open)| Output::at(bound, open));
                self.tables.entry(short_name(&bound.name)).or_default().extend(locations);
            }
            (Parsed::Statement(statement), _) => self.take_insert(statement),
            _ => {}
        }
        Ok(())
    }

    fn take_insert(&mut self, statement: &Sql) {
        match statement {
            Sql::Prepare { statement, .. } => self.take_insert(statement),
            Sql::Insert(insert) => {
                let TableObject::TableName(name) = &insert.table else { return };
                let locations = self.tables.get(&short_name(name)).into_iter().flatten();
                self.written
                    .extend(locations.map(|table| Output { is_folder: true, ..table.clone() }));
            }
            _ => {}
        }
    }

    /// Notes which folders `sql` may read, and gives them to the view that it creates.
    fn take_reads(&mut self, sql: &str, parsed: &Parsed) {
        if matches!(parsed, Parsed::CreateExternalTable(_)) {
            return;
        }
        let tables = self.tables.iter().filter(|(name, _)| mentions(sql, name));
        let read: Vec<Output> = tables.flat_map(|(_, locations)| locations.clone()).collect();
        if let Parsed::Statement(statement) = parsed
            && let Sql::CreateView(view) = &**statement
        {
            self.tables.insert(short_name(&view.name), read);
        } else {
            self.unread.retain(|folder, _| !read.iter().any(|table| overlap(&table.path, folder)));
        }
    }

    /// Plain DataFusion adds a second COPY's files to the first's. Here it would discard them.
    fn take_folder(
        &mut self,
        folder: &Path,
        format: Option<&String>,
        place: &Place,
    ) -> Result<(), Error> {
        self.replaced.push((folder.to_owned(), format.cloned().unwrap_or_default(), place.clone()));
        match self.unread.insert(folder.to_owned(), place.clone()) {
            None => Ok(()),
            Some(first) => Err(Error::refused(format!(
                "this would replace what {first} copies to {}: to add to a folder, INSERT into an external table on it",
                folder.display()
            ))),
        }
    }

    /// Such a script would work once, and then find a stranger's data in its folder.
    fn refuse_files_among_parts(&self) -> Result<(), Error> {
        for (folder, format, place) in &self.replaced {
            let is_like_part = |file: &&Output| {
                !file.is_folder
                    && file.path.starts_with(folder)
                    && file.path.extension().is_some_and(|it| it.eq_ignore_ascii_case(format))
            };
            if let Some(file) = self.written.iter().find(is_like_part) {
                let file = file.path.display();
                return Err(Error::refused(format!(
                    "{file} would be taken for a part of this output: write it elsewhere"
                ))
                .at(place));
            }
        }
        Ok(())
    }

    /// A checkpoint cannot live in a folder that is swapped.
    fn outside_outputs(&self, home: &Path) -> PathBuf {
        let is_free = |folder: &&Path| {
            !self.written.iter().any(|output| output.is_folder && folder.starts_with(&output.path))
        };
        home.ancestors().find(is_free).unwrap_or(home).to_owned()
    }
}

impl Output {
    fn at(bound: &str, open: &str) -> Option<Self> {
        let url = local(bound)?;
        let path = resolve(url.prefix());
        let fixed = match open.split_once(UNKNOWN) {
            Some((start, _)) if !start.is_empty() => resolve(local(&format!("{start}_"))?.prefix()),
            _ => path.clone(),
        };
        // Above a partition is its table, which other programs expect to hold only data.
        let is_partition = |path: &Path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
        };
        let partition = fixed.ancestors().take(2).find(|it| is_partition(it));
        let top =
            partition.and_then(|partition| partition.ancestors().find(|it| !is_partition(it)));
        let leader = open
            .strip_prefix(UNKNOWN)
            .and_then(|rest| rest.split(UNKNOWN).next())
            .map(str::to_owned);
        let home = top.unwrap_or(&fixed).parent()?.to_owned();
        Some(Self {
            is_folder: url.is_collection() || url.file_extension().is_none(),
            path,
            home,
            leader,
        })
    }
}

fn local(location: &str) -> Option<ListingTableUrl> {
    ListingTableUrl::parse(location).ok().filter(|url| url.scheme() == "file")
}

pub(super) fn short_name(name: &ObjectName) -> String {
    name.0
        .last()
        .and_then(|part| part.as_ident())
        .map_or_default(|ident| ident.value.to_lowercase())
}
