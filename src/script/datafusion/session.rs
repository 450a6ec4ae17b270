//! Runs a script's statements on a session, and again what a resumed session needs of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement as Setting};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use serde::{Deserialize, Serialize};

use super::bind::parse_text;
use super::catalog::{self, Inferred};
use super::files::Watch;
use super::results;
use super::tables::{Origin, Tables};
use crate::Session;
use crate::datafusion::output::{Transaction, overlap, resolve, scanned};
use crate::functions::Params;
use crate::script::Error;
use crate::script::console::{Discard, Sink};
use crate::script::text::{Statement, mentions};

/// The statements of a step that shaped the session, by their index.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Shaping(Vec<(usize, Option<Inferred>)>);

/// The step in hand.
pub(super) struct Open {
    pub number: usize,
    statements: usize,
    pub outputs: Transaction,
    pub shaping: Shaping,
    /// The session before the step's first change to it.
    before: Option<SessionState>,
}

pub(super) struct Work {
    pub ctx: SessionContext,
    pub session: Arc<Session>,
    pub tables: Tables,
    /// `None` if the script keeps no checkpoint.
    pub watch: Option<Watch>,
    /// What the script writes, and so may be missing before its first run.
    pub outputs: BTreeSet<PathBuf>,
    /// Only `on end` sees the session after a rollback.
    undoes: bool,
    /// The tables and views that a resume has rebuilt.
    rebuilt: Vec<TableReference>,
    /// The files that each prepared statement reads.
    prepared: BTreeMap<String, Vec<ListingTableUrl>>,
}

impl Work {
    pub fn new(
        ctx: SessionContext,
        session: Arc<Session>,
        watch: Option<Watch>,
        undoes: bool,
    ) -> Self {
        Self {
            ctx,
            session,
            tables: Tables::default(),
            watch,
            outputs: BTreeSet::new(),
            undoes,
            rebuilt: Vec::new(),
            prepared: BTreeMap::new(),
        }
    }

    pub fn begin(&self, number: usize) -> Open {
        let outputs = Transaction::new(&self.ctx, &self.session);
        Open { number, statements: 0, outputs, shaping: Shaping::default(), before: None }
    }

    pub fn parse(&self, statement: &Statement) -> Result<Parsed, Error> {
        let config = self.ctx.copied_config();
        let options = &config.options().sql_parser;
        let dialect = dialect_from_str(options.dialect).unwrap_or_else(|| Box::new(GenericDialect));
        parse_text(&statement.sql, &*dialect, Some(options), &mut |name, _| {
            Params::get(self.session.job(), name)
        })
    }

    async fn plan(&self, statement: &Statement) -> Result<LogicalPlan, Error> {
        Ok(self.ctx.state().statement_to_plan(self.parse(statement)?).await?)
    }

    /// Gives the number of rows written.
    pub async fn execute(
        &mut self,
        step: &mut Open,
        statement: &Statement,
        results: &mut dyn Sink,
    ) -> Result<u64, Error> {
        let index = step.statements;
        step.statements += 1;
        let plan = self.plan(statement).await?;
        self.note_reads(&plan, &step.outputs).await?;
        let shapes = match &plan {
            LogicalPlan::Statement(setting) => !matches!(setting, Setting::Execute(_)),
            plan => matches!(plan, LogicalPlan::Ddl(_)),
        };
        if shapes && self.undoes && step.before.is_none() {
            step.before = Some(catalog::copy(&self.ctx).await?);
        }
        let created = created_table(&plan).cloned();
        let infers = matches!(&plan, LogicalPlan::Ddl(DdlStatement::CreateExternalTable(it)) if it.schema.fields().is_empty());

        let (rows, writes) = step.outputs.run(plan).await?;
        if writes {
            return results::count(rows).await;
        }
        let session = &self.session;
        results::show(rows, results, || {
            if session.must_stop() { Err(session.stop_error()) } else { Ok(()) }
        })
        .await?;

        if let Some(name) = created {
            let table = self.ctx.table_provider(name).await?;
            if self.tables.track((step.number, index), &table).await {
                let inferred =
                    table.downcast_ref::<ListingTable>().filter(|_| infers).map(Inferred::of);
                step.shaping.0.push((index, inferred));
            }
        } else if shapes || mentions(&statement.sql, "job_config") {
            step.shaping.0.push((index, None));
        }
        Ok(0)
    }

    async fn note_reads(&mut self, plan: &LogicalPlan, outputs: &Transaction) -> Result<(), Error> {
        let mut tables = match plan {
            LogicalPlan::Explain(_) | LogicalPlan::Ddl(DdlStatement::CreateView(_)) => {
                return Ok(());
            }
            LogicalPlan::Statement(Setting::Prepare(it)) => {
                self.prepared.insert(it.name.clone(), scanned(&it.input)?);
                return Ok(());
            }
            LogicalPlan::Statement(Setting::Execute(it)) => {
                self.prepared.get(&it.name).cloned().unwrap_or_default()
            }
            plan => scanned(plan)?,
        };
        tables.dedup();
        for table in tables {
            // DataFusion reads what is missing as an empty table, which would replace good output.
            let path = resolve(table.prefix());
            let may_be_missing =
                table.is_collection() && self.outputs.iter().any(|output| overlap(output, &path));
            if !may_be_missing
                && !path.exists()
                && !outputs.targets().any(|target| overlap(&target.path, &path))
            {
                return Err(Error::failed(format!(
                    "cannot read {}: there is no such file or folder",
                    path.display()
                )));
            }
            if let Some(watch) = self.watch.as_mut().filter(|_| !self.session.is_cleaning_up()) {
                watch.reading(&self.ctx, &table, self.session.job()).await?;
            }
        }
        Ok(())
    }

    pub async fn rollback(&mut self, step: Open) {
        if let Some(before) = step.before {
            *self.ctx.state_ref().write() = before;
        }
        self.tables.rollback(step.number).await;
        if let Some(watch) = &mut self.watch {
            watch.step = Default::default();
        }
    }

    /// Does to the session what a finished step's statement did, with the tables saved in `folder`.
    pub async fn replay(
        &mut self,
        shaping: &Shaping,
        origin: Origin,
        statement: &Statement,
        folder: &Path,
    ) -> Result<(), Error> {
        let Some((_, inferred)) = shaping.0.iter().find(|(index, _)| *index == origin.1) else {
            return Ok(());
        };
        let mut plan = self.plan(statement).await?;
        let created = created_table(&plan).cloned();
        match &mut plan {
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => {
                self.rebuilt.push(view.name.clone())
            }
            LogicalPlan::Statement(Setting::Prepare(it)) => {
                drop(self.prepared.insert(it.name.clone(), scanned(&it.input)?))
            }
            // Files that no finished step has touched may have been mended, and are looked at again.
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create))
                if self.has_touched(&create.locations) =>
            {
                if let (Some(inferred), Some((schema, _))) =
                    (inferred, self.tables.load(folder, origin)?)
                {
                    inferred.impose(schema, create)?;
                }
            }
            _ => {}
        }
        match plan {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => {
                catalog::restore_memory_table(
                    &self.ctx,
                    create,
                    self.tables.load(folder, origin)?,
                )?;
            }
            plan => {
                let rows = self.ctx.execute_logical_plan(plan).await?.execute_stream().await?;
                results::show(rows, &mut Discard, || Ok(())).await?;
            }
        }
        if let Some(name) = created {
            self.tables.track(origin, &self.ctx.table_provider(name.clone()).await?).await;
            self.rebuilt.push(name);
        }
        Ok(())
    }

    fn has_touched(&self, locations: &[String]) -> bool {
        let mut urls =
            locations.iter().filter_map(|location| ListingTableUrl::parse(location).ok());
        urls.any(|url| {
            self.watch.as_ref().is_some_and(|watch| watch.has_touched(&resolve(url.prefix())))
        })
    }

    pub async fn verify(&self, is_needed: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        let Some(watch) = &self.watch else { return Ok(()) };
        let mut needed = catalog::locations(
            &self.ctx,
            self.rebuilt.iter().filter(|name| is_needed(name.table())),
        )
        .await?;
        needed.extend(
            self.prepared
                .iter()
                .filter(|(name, _)| is_needed(name))
                .flat_map(|(_, tables)| tables.clone()),
        );
        watch.verify(&self.ctx, &needed).await
    }
}

fn created_table(plan: &LogicalPlan) -> Option<&TableReference> {
    match plan {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => Some(&create.name),
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) => Some(&create.name),
        _ => None,
    }
}
