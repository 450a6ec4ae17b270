//! What a session may do in each mode, and how the error reaches its caller.

use std::sync::Arc;

use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::prelude::{SessionContext, col};
use futures::StreamExt;
use jobend::{Job, Mode, SqlState};

use crate::engine::{Engine, Threads, assert_ended, show};
use crate::stopping::{ENDLESS, add_silent_table};

const LONG_READ: &str = "SELECT count(*) FROM range(100000) WHERE value % 2 = 0";

fn ending_at(engine: &Engine, row: i64, mode: Mode) {
    let job = engine.job.clone();
    engine.add_function("ending", move |value| {
        if value == row {
            job.request_end(mode);
        }
    });
}

#[test]
fn the_error_arrives_by_every_way_of_running_a_query() {
    for threads in [Threads::One, Threads::Two] {
        let engine = Engine::with_threads(threads);
        ending_at(&engine, 20_000, Mode::Controlled);
        let sql = format!("SELECT value FROM {ENDLESS} WHERE ending(value) < 0");
        for way in 0..7 {
            let outcome = engine.runtime.block_on(async {
                let frame = engine.context.sql(&sql).await?;
                match way {
                    0 => frame.collect().await.map(drop),
                    1 => frame.collect_partitioned().await.map(drop),
                    2 => frame.count().await.map(drop),
                    3 => frame.cache().await.map(drop),
                    4 => frame.aggregate(vec![], vec![sum(col("value"))])?.show().await,
                    5 => frame.execute_stream().await?.next().await.unwrap().map(drop),
                    _ => engine.context.sql(&format!("CREATE TABLE t AS {sql}")).await.map(drop),
                }
            });
            let error = outcome.unwrap_err();
            assert!(
                error.to_string().contains("SQLSTATE 38E00: controlled end requested"),
                "{error}"
            );
            assert_ended(&error);
            engine.wait_for_idle(&sql);
            engine.job.reset();
        }
        assert!(!engine.context.table_exist("t").unwrap());
    }
}

#[test]
fn short_reads_are_answered_and_others_refused() {
    for mode in [Mode::Quiesce, Mode::Controlled, Mode::Immediate] {
        let engine = Engine::new();
        engine.rows("CREATE TABLE few AS VALUES (1), (2)");
        engine.job.request_end(mode);
        assert_eq!(engine.rows("SELECT is_job_ending(), sum(column1) FROM few"), ["true|3"]);
        assert!(!engine.rows(&format!("EXPLAIN {LONG_READ}")).is_empty());
        for _ in 0..2 {
            assert_eq!(engine.error(LONG_READ).state, SqlState::JOB_ENDED);
        }
        assert_eq!(engine.rows("SELECT job_sqlstate()"), ["38E00"]);
    }
}

#[test]
fn a_short_read_that_turns_out_slow_is_stopped() {
    let engine = Engine::new();
    engine.add_function("slow", |_| std::thread::sleep(std::time::Duration::from_millis(5)));
    engine.rows("CREATE TABLE few AS SELECT * FROM range(1000)");
    engine.job.request_end(Mode::Controlled);
    assert_eq!(engine.error("SELECT slow(value) FROM few").state, SqlState::JOB_ENDED);
}

#[test]
fn a_quiesce_lets_the_statement_in_hand_finish() {
    let engine = Engine::new();
    ending_at(&engine, 5, Mode::Quiesce);
    let sql = "SELECT ending(value) % 2, count(*) FROM range(100000) GROUP BY 1";
    assert_eq!(engine.sorted_rows(sql), ["0|50000", "1|50000"]);
    assert_eq!(engine.error(sql).state, SqlState::JOB_ENDED);
}

#[test]
fn clean_up_runs_until_the_end_is_immediate() {
    let engine = Engine::new();
    add_silent_table(&engine);
    engine.job.request_end(Mode::Controlled);
    assert_eq!(engine.rows("SELECT job_cleanup()"), ["true"]);
    assert_eq!(engine.rows(LONG_READ), ["50000"]);

    let plan = engine.plan("SELECT * FROM silent");
    let error = engine.runtime.block_on(async {
        let mut rows = plan.execute(0, engine.context.task_ctx()).unwrap();
        let end = async {
            tokio::task::yield_now().await;
            engine.job.request_end(Mode::Immediate)
        };
        tokio::join!(tokio::spawn(async move { rows.next().await }), end).0
    });
    assert_ended(&error.unwrap().unwrap().unwrap_err());
}

#[test]
fn clean_up_does_not_revive_a_statement_that_was_stopped() {
    let engine = Engine::new();
    let plan = engine.plan(&format!("SELECT value + 1 FROM {ENDLESS}"));
    engine.runtime.block_on(async {
        let [mut first, mut second] =
            [0, 1].map(|it| plan.execute(it, engine.context.task_ctx()).unwrap());
        engine.job.request_end(Mode::Controlled);
        assert_ended(&first.next().await.unwrap().unwrap_err());
        assert!(engine.session.as_ref().unwrap().cleanup());
        assert_ended(&second.next().await.unwrap().unwrap_err());
    });
}

#[test]
fn a_result_that_its_own_sql_cut_short_is_not_passed_as_whole() {
    let engine = Engine::with_threads(Threads::One);
    ending_at(&engine, 9_999, Mode::Controlled);
    let sql = "SELECT value FROM range(10000) WHERE ending(value) >= 0 AND NOT is_job_ending()";
    assert_eq!(engine.error(sql).state, SqlState::JOB_ENDED);
}

#[test]
fn the_functions_alone_stop_only_sql_that_asks() {
    let engine = Engine::stock(Threads::Two);
    jobend::datafusion::register_all(&mut engine.context.clone(), &engine.job).unwrap();
    jobend::datafusion::register_all(&mut TaskContext::default(), &engine.job).unwrap();
    engine.job.request_end(Mode::Controlled);
    assert_eq!(engine.rows(LONG_READ), ["50000"]);
    let check = "CASE WHEN IsJobEnd()='1' THEN RAISE_ERROR('38E00', 'Shutdown') ELSE 'OK' END='OK'";
    for sql in [
        format!("{LONG_READ} AND {check}"),
        format!("SELECT * FROM range(9) a JOIN range(9) b ON a.value = b.value AND {check}"),
    ] {
        assert_eq!(engine.error(&sql).to_string(), "SQLSTATE 38E00: Shutdown");
    }
}

#[test]
fn a_plan_made_elsewhere_can_be_guarded_and_guarded_anew() {
    let (stock, first, second) = (Engine::stock(Threads::Two), Engine::new(), Engine::new());
    let plan = stock.plan(&format!("SELECT sum(value) FROM {ENDLESS}"));
    let guarded = jobend::datafusion::guard(plan.clone(), first.session.as_ref().unwrap()).unwrap();
    let guarded = jobend::datafusion::guard(guarded, second.session.as_ref().unwrap()).unwrap();
    assert_eq!(show(&guarded), show(&plan));
    first.job.request_end(Mode::Immediate);
    second.assert_stops(guarded, |_| true);
}

#[test]
fn a_stopped_plan_runs_again_once_the_job_starts_afresh() {
    let engine = Engine::with_threads(Threads::One);
    engine.rows("CREATE TABLE t AS SELECT * FROM range(20000)");
    let plan = engine.plan("SELECT sum(value) FROM t");
    engine.runtime.block_on(async {
        let mut rows = plan.execute(0, engine.context.task_ctx()).unwrap();
        engine.job.request_end(Mode::Controlled);
        assert_ended(&rows.next().await.unwrap().unwrap_err());
    });
    engine.job.reset();
    assert_eq!(engine.execute(&reset_plan_states(plan).unwrap()).unwrap(), ["199990000"]);
}

#[test]
fn a_context_copied_for_another_job_obeys_that_job_alone() {
    let first = Engine::new();
    first.rows("CREATE TABLE t AS SELECT * FROM range(5000)");
    let state = SessionStateBuilder::new_from_existing(first.context.state()).build();
    let mut second = Engine::stock(Threads::Two);
    second.context = SessionContext::new_with_state(state);
    let second = second.attached();

    first.job.request_end(Mode::Controlled);
    assert_eq!(first.error("INSERT INTO t VALUES (1)").state, SqlState::JOB_ENDED);
    assert_eq!(second.rows("INSERT INTO t VALUES (1)"), ["1"]);
    assert_eq!(second.rows("SELECT is_job_ending(), max(value + 1) FROM t"), ["false|5000"]);
}

#[test]
fn attaching_keeps_the_session_as_it_was() {
    let stock = Engine::stock(Threads::Two);
    stock.rows("CREATE TABLE t AS VALUES (7)");
    stock.rows("SET datafusion.execution.batch_size = 11");
    let id = stock.context.state().session_id().to_owned();
    let engine = stock.attached();
    assert_eq!(engine.rows("SELECT * FROM t"), ["7"]);
    assert_eq!(engine.context.state().config().batch_size(), 11);
    assert_eq!(engine.context.state().session_id(), id);
}

#[test]
fn a_dropped_context_lets_go_of_its_session() {
    let context = SessionContext::new();
    let session = Arc::downgrade(&jobend::datafusion::attach(&context, &Job::new()).unwrap());
    drop(context);
    assert!(session.upgrade().is_none());
}

#[test]
fn a_wrong_call_gets_one_line() {
    let error = Engine::new().try_rows("SELECT raise_error()").unwrap_err().to_string();
    assert_eq!(error, "Error during planning: wrong number of arguments to function raise_error()");
}
