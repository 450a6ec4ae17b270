//! The guard among a host's own tables and spill files.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{DiskManager, SpillFile, TempFileFactory};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::prelude::{SessionConfig, SessionContext};
use jobend::{Job, Mode, SqlState};

use crate::engine::{Engine, Plan, Threads, has_read_every_input, show};
use crate::stopping::ENDLESS;

/// A view that plans itself, or else ends a job and never finishes planning.
#[derive(Debug)]
struct OwnView {
    definition: LogicalPlan,
    stalls: Option<Job>,
}

#[async_trait]
impl TableProvider for OwnView {
    fn schema(&self) -> SchemaRef {
        self.definition.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        if let Some(job) = &self.stalls {
            job.set_time_limit(Some(std::time::Duration::from_millis(10)));
            std::future::pending::<()>().await;
        }
        state.create_physical_plan(&self.definition).await
    }
}

fn add_view(engine: &Engine, sql: &str, stalls: Option<Job>) {
    let definition =
        engine.runtime.block_on(engine.context.state().create_logical_plan(sql)).unwrap();
    engine.context.register_table("own", Arc::new(OwnView { definition, stalls })).unwrap();
}

#[test]
fn planning_that_waits_on_a_provider_is_stopped() {
    let engine = Engine::new();
    add_view(&engine, "SELECT 1 AS v", Some(engine.job.clone()));
    assert_eq!(engine.error("SELECT * FROM own").state, SqlState::JOB_ENDED);
}

#[test]
fn a_view_that_plans_itself_is_optimized_as_ever_and_stops() {
    let engines = [Engine::new(), Engine::stock(Threads::Two)];
    for engine in &engines {
        add_view(
            engine,
            &format!("SELECT abs(value) % 9 AS v FROM {ENDLESS} WHERE value % 3 = 1"),
            None,
        );
    }
    for sql in [
        "SELECT v FROM own LIMIT 3",
        "SELECT v + 1 FROM own WHERE v > 2",
        "SELECT v FROM own ORDER BY v LIMIT 3",
        "SELECT count(*) FROM own JOIN range(5) ON v = value",
    ] {
        assert_eq!(show(&engines[0].plan(sql)), show(&engines[1].plan(sql)));
    }
    engines[0].assert_stops(engines[0].plan("SELECT max(v) FROM own"), has_read_every_input);
}

/// Ends the job when the first spill file is made, and keeps the files for a look at their sizes.
struct EndAtSpill {
    job: Job,
    disk: Arc<DiskManager>,
    kept: Mutex<Vec<Arc<dyn SpillFile>>>,
}

impl TempFileFactory for EndAtSpill {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        self.job.request_end(Mode::Controlled);
        let file = self.disk.create_tmp_file(description)?;
        self.kept.lock().unwrap().push(file.clone());
        Ok(file)
    }
}

#[test]
fn a_spill_under_way_is_abandoned() {
    let mut engine = Engine::stock(Threads::One);
    let disk = Arc::new(DiskManager::builder().build().unwrap());
    let files = Arc::new(EndAtSpill {
        job: engine.job.clone(),
        disk: disk.clone(),
        kept: Default::default(),
    });
    let limited = RuntimeEnvBuilder::new()
        .with_memory_limit(4 << 20, 1.0)
        .with_disk_manager_builder(DiskManager::builder().with_temp_file_factory(files.clone()));
    let config =
        SessionConfig::new().with_target_partitions(1).with_sort_spill_reservation_bytes(1 << 20);
    engine.context = SessionContext::new_with_config_rt(config, limited.build_arc().unwrap());

    let error = engine.attached().error(&format!("SELECT * FROM {ENDLESS} ORDER BY -value"));
    assert_eq!(error.state, SqlState::JOB_ENDED);
    assert_eq!((files.kept.lock().unwrap().len(), disk.used_disk_space()), (1, 0));
}
