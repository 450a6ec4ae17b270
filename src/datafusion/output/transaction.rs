//! Statements whose files appear together or not at all.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::path::Path as Location;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

use super::journal::{publish, recover};
use super::overlay::{Layer, Overlay, Stores};
use super::paths::{At, resolve};
use super::reads::overlap;
use super::retry::{Attempts, hold_back, may_need_another};
use super::rewrites::{empty_file, keep_condition, keeping_old_table, overwrite_as_append};
use super::stage::{Files, Stage};
use super::target::{Change, Target};
use crate::Session;

/// Runs one statement in a [`Transaction`] of its own, and commits it.
pub async fn sql(
    ctx: &SessionContext,
    session: &Arc<Session>,
    sql: &str,
) -> Result<Vec<RecordBatch>> {
    let mut transaction = Transaction::new(ctx, session);
    let rows = transaction.sql(sql).await?;
    transaction.commit().await?;
    Ok(rows)
}

/// Statements whose output files are published together by [`commit`](Self::commit).
///
/// Until then only this transaction's own statements see them, and dropping it discards them.
/// A statement that fails stages nothing and leaves the transaction usable. Changes to the session,
/// in-memory tables among them, take effect at once and are not undone.
pub struct Transaction {
    ctx: SessionContext,
    session: Arc<Session>,
    /// No target is the same as, or inside, another.
    staged: Vec<(Arc<Stage>, Arc<Files>)>,
    recovered: HashSet<PathBuf>,
}

impl Transaction {
    /// Starts a transaction on `ctx`, for which [`attach`](crate::datafusion::attach) gave `session`.
    pub fn new(ctx: &SessionContext, session: &Arc<Session>) -> Self {
        Self {
            ctx: ctx.clone(),
            session: Arc::clone(session),
            staged: Vec::new(),
            recovered: HashSet::new(),
        }
    }

    /// Runs one statement of any kind and collects its rows.
    pub async fn sql(&mut self, sql: &str) -> Result<Vec<RecordBatch>> {
        let plan = self.context()?.state().create_logical_plan(sql).await?;
        self.execute(plan).await?.try_collect().await
    }

    /// Runs a plan. A write has been staged when this returns; a query runs as it is read.
    ///
    /// A statement that runs out of memory is run again with a plan that needs less, and one that
    /// loses a worker is run again on the others. To allow that, a session with a memory limit or
    /// with workers holds back the first 16 MiB of a query's rows.
    pub async fn execute(&mut self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        Ok(self.run(plan).await?.0)
    }

    /// Also tells whether the rows are a write's count.
    pub(crate) async fn run(
        &mut self,
        plan: LogicalPlan,
    ) -> Result<(SendableRecordBatchStream, bool)> {
        let _open = (!self.staged.is_empty()).then(|| InHand::mark(&self.session));
        // DDL never reaches the guard, which is in the query planner.
        if matches!(plan, LogicalPlan::Ddl(_)) && self.session.refuses_new_work() {
            return Err(self.session.stop_error().into());
        }
        let plan = match plan {
            // These change the session's own state. EXECUTE gives the plan that was prepared.
            LogicalPlan::Statement(_)
            | LogicalPlan::Ddl(DdlStatement::CreateFunction(_) | DdlStatement::DropFunction(_)) => {
                self.ctx.execute_logical_plan(plan).await?.into_unoptimized_plan()
            }
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(mut table)) => {
                table.locations.iter_mut().for_each(|it| self.mark_staged_folder(it));
                LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table))
            }
            plan => plan,
        };
        let writes = matches!(plan, LogicalPlan::Copy(_) | LogicalPlan::Dml(_));
        let plan = keep_condition(plan, &self.ctx.state())?;
        let mut attempts = Attempts::default();
        loop {
            match self.attempt(plan.clone(), &attempts).await {
                Err(error) if attempts.allow_another(&error) => {}
                outcome => return Ok((outcome?, writes)),
            }
        }
    }

    async fn attempt(
        &mut self,
        plan: LogicalPlan,
        attempts: &Attempts,
    ) -> Result<SendableRecordBatchStream> {
        let Some(target) = Target::of(&plan)? else {
            let context = self.context_for(Weak::new(), attempts)?;
            let finish_now = matches!(plan, LogicalPlan::Dml(_)) || may_need_another(&context);
            let rows = keeping_old_table(&context, plan).await?.execute_stream().await?;
            return if finish_now { hold_back(rows).await } else { Ok(rows) };
        };
        let stage = self.open(target).await?;
        let context = self.context_for(Arc::downgrade(&stage), attempts)?;
        let write = context.execute_logical_plan(overwrite_as_append(plan.clone())).await?;
        let count = async {
            let count = hold_back(write.execute_stream().await?).await?;
            if let Some(file) =
                stage.vacancy()?.and_then(|(folder, stem)| empty_file(&plan, &folder, &stem))
            {
                context.execute_logical_plan(file).await?.collect().await?;
            }
            Ok::<_, DataFusionError>(count)
        };
        let count = count.await;
        if let Some(cause) = stage.failure.get() {
            return exec_err!("cannot write {}: {cause}", stage.target.path.display());
        }
        let count = count?;
        self.keep(stage).await?;
        Ok(count)
    }

    /// Publishes all that was staged, or fails with `38E00` if the job has been told to stop.
    ///
    /// An end that arrives once publishing has begun is ignored, so `Ok` means that the output is
    /// in place and on disk. If the process dies meanwhile, [`recover`] finishes the work.
    pub async fn commit(self) -> Result<()> {
        let Self { ctx, session, staged, .. } = self;
        let last_chance = move || match session.must_stop() {
            true => Err(session.stop_error().into()),
            false => Ok(()),
        };
        blocking(move || {
            let stages = staged
                .iter()
                .map(|(stage, files)| Ok((stage.scratch.path(), stage.prepare(files)?)));
            let published = publish(stages.collect::<Result<_>>()?, last_chance);
            if let Some(listings) = ctx.runtime_env().cache_manager.get_list_files_cache() {
                listings.clear();
            }
            published
        })
        .await
    }

    /// The session with the staged files in view, for building a `DataFrame` on them.
    /// It cannot write local files: hand a plan that does to [`execute`](Self::execute).
    pub fn context(&self) -> Result<SessionContext> {
        self.context_for(Weak::new(), &Attempts::default())
    }

    /// Stages a file with this content. `path` is resolved.
    pub(crate) async fn put(&mut self, path: PathBuf, content: &[u8]) -> Result<()> {
        let target = Target { path, change: Change::ReplaceFile, extension: String::new() };
        let stage = self.open(target).await?;
        std::fs::write(stage.root(), content).at(&stage.target.path)?;
        self.keep(stage).await
    }

    /// What has been staged so far.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.staged.iter().map(|(stage, _)| &stage.target)
    }

    pub(crate) fn layers(&self) -> impl Iterator<Item = Layer> {
        self.staged.iter().map(|(stage, files)| Layer {
            target: stage.target.clone(),
            root: stage.root(),
            files: Arc::clone(files),
        })
    }

    fn context_for(&self, writing: Weak<Stage>, attempts: &Attempts) -> Result<SessionContext> {
        let mut state = self.ctx.state();
        attempts.adjust(&mut state);
        #[cfg(feature = "distributed")]
        state.config_mut().set_extension(Arc::new(super::reads::Staged(
            self.targets().map(|it| it.path.clone()).collect(),
        )));
        let runtime = state.runtime_env();
        let disk = runtime.object_store(ObjectStoreUrl::local_filesystem())?;
        let stores = Stores {
            session: Arc::clone(&runtime.object_store_registry),
            overlay: Arc::new(Overlay { disk, layers: self.layers().collect(), writing }),
        };
        let mut runtime = RuntimeEnvBuilder::from_runtime_env(runtime)
            .with_object_store_registry(Arc::new(stores));
        // Cached listings would hide staged files from us, and show them to everybody else.
        runtime.cache_manager =
            runtime.cache_manager.with_list_files_cache(None).with_list_files_cache_limit(0);
        let state = SessionStateBuilder::new_from_existing(state)
            .with_session_id(self.ctx.session_id())
            .with_runtime_env(runtime.build_arc()?);
        Ok(SessionContext::new_with_state(state.build()))
    }

    /// DataFusion asks the disk whether a location without a final slash is a folder.
    fn mark_staged_folder(&self, location: &mut String) {
        let is_staged_folder = ListingTableUrl::parse(&*location).is_ok_and(|url| {
            let path = resolve(url.prefix());
            let holds_files = |target: &Target| match target.change {
                Change::ReplaceFile => target.parent().starts_with(&path),
                _ => target.path.starts_with(&path),
            };
            url.scheme() == "file" && !url.is_collection() && self.targets().any(holds_files)
        });
        if is_staged_folder {
            location.push('/');
        }
    }

    async fn open(&mut self, target: Target) -> Result<Arc<Stage>> {
        let clashes = |earlier: &&Target| match earlier.path == target.path {
            true => {
                (earlier.change == Change::ReplaceFile) != (target.change == Change::ReplaceFile)
            }
            false => overlap(&earlier.path, &target.path),
        };
        if let Some(earlier) = self.targets().find(clashes) {
            return plan_err!(
                "cannot publish {} together with {}: one is inside the other",
                target.path.display(),
                earlier.path.display()
            );
        }
        let first_here = !self.recovered.contains(target.parent());
        let stage = blocking(move || {
            if first_here {
                recover(target.parent())?;
            }
            Stage::create(target)
        })
        .await?;
        self.recovered.insert(stage.target.parent().to_owned());

        let disk = self.ctx.runtime_env().object_store(ObjectStoreUrl::local_filesystem())?;
        if disk.head(&Location::from_absolute_path(stage.scratch.lock_file())?).await.is_err() {
            return exec_err!(
                "cannot stage output: the session's file:// store is not the local file system"
            );
        }
        Ok(Arc::new(stage))
    }

    /// Adds a finished statement's files to the transaction.
    async fn keep(&mut self, stage: Arc<Stage>) -> Result<()> {
        let sealing = Arc::clone(&stage);
        let files = blocking(move || Ok(sealing.seal()?)).await?;
        match self.staged.iter_mut().find(|(earlier, _)| earlier.target.path == stage.target.path) {
            Some((earlier, all)) if stage.target.change == Change::AddToFolder => {
                earlier.absorb(&stage, &files)?;
                Arc::make_mut(all).extend(files);
            }
            Some(earlier) => *earlier = (stage, Arc::new(files)),
            None => self.staged.push((stage, Arc::new(files))),
        }
        Ok(())
    }
}

/// While it lives, a quiesce lets the session start statements, so that a transaction can finish.
struct InHand {
    session: Arc<Session>,
    was_marked: bool,
}

impl InHand {
    fn mark(session: &Arc<Session>) -> Self {
        Self { session: Arc::clone(session), was_marked: session.set_in_transaction(true) }
    }
}

impl Drop for InHand {
    fn drop(&mut self) {
        if !self.was_marked {
            self.session.set_in_transaction(false);
        }
    }
}

/// Runs file work off the runtime's threads. It goes on to its end even if the caller is dropped.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let joined = tokio::task::spawn_blocking(work).await;
    joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}
