//! `jobend check`: plans each statement against empty tables, and runs none.

use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement as Setting};
use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast::Statement as Sql;

use super::session::Work;
use super::{catalog, outputs, setup};
use crate::Job;
use crate::datafusion::output::Target;
use crate::functions::Params;
use crate::script::text::{Body, Item, mentions};
use crate::script::{Error, Finding, Options, Script};

pub(in crate::script) fn inspect(
    script: &Script,
    options: &Options,
) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::from_iter(outputs::places(script, options).err().map(Finding::error));
    let job = Job::new();
    Params::set(&job, options.params.clone());
    let (threads, ctx, session) = setup::start(options, &job)?;
    let work = Work::new(ctx, session, None, false);
    // Tables whose columns come from files that are not there yet, and those made from them.
    let (mut unknown, mut has_written) = (Vec::<String>::new(), false);
    for item in script.items()? {
        let Item { place, body: Body::Statement(statement) } = item? else { continue };
        let parsed = work.parse(&statement);
        let created = parsed.as_ref().ok().and_then(created_name);
        let is_external = matches!(parsed, Ok(Parsed::CreateExternalTable(_)));
        let lacks_param = statement.params.iter().any(|name| !options.params.contains_key(name));
        if lacks_param
            || (!is_external && unknown.iter().any(|name| mentions(&statement.sql, name)))
        {
            unknown.extend(created);
            has_written = true;
            continue;
        }
        match threads.run(async { rehearse(&work, parsed?).await }) {
            Ok(writes) => has_written |= writes,
            Err(error) => {
                unknown.extend(created);
                findings.extend(
                    (!(is_external && has_written)).then(|| Finding::error(error.at(&place))),
                );
            }
        }
    }
    Ok(findings)
}

/// Tells whether the statement writes files.
async fn rehearse(work: &Work, parsed: Parsed) -> Result<bool, Error> {
    match work.ctx.state().statement_to_plan(parsed).await? {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => {
            catalog::restore_memory_table(&work.ctx, create, None)?
        }
        LogicalPlan::Statement(Setting::Execute(_)) => {}
        plan @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) => {
            drop(work.ctx.execute_logical_plan(plan).await?)
        }
        plan => {
            work.ctx.state().optimize(&plan)?;
            return Ok(Target::of(&plan)?.map(|target| target.check()).transpose()?.is_some());
        }
    }
    Ok(false)
}

fn created_name(parsed: &Parsed) -> Option<String> {
    match parsed {
        Parsed::CreateExternalTable(create) => Some(outputs::short_name(&create.name)),
        Parsed::Statement(statement) => match &**statement {
            Sql::CreateTable(create) => Some(outputs::short_name(&create.name)),
            Sql::CreateView(create) => Some(outputs::short_name(&create.name)),
            _ => None,
        },
        _ => None,
    }
}
