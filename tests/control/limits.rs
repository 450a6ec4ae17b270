//! Limits on rows, warnings and time.

use jobend::registry::State;

use crate::{ENDLESS, Shop};

fn shop() -> Shop {
    let shop = Shop::new();
    let rows =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100) SELECT i FROM n";
    shop.database("a.db")
        .execute_batch(&format!("CREATE TABLE raw AS {rows}; CREATE TABLE copy (i)"))
        .unwrap();
    shop.write(
        "chunks.sql",
        "-- jobend: step copy
         -- jobend: chunk raw.rowid every 10
         INSERT INTO copy SELECT i FROM raw WHERE rowid BETWEEN job_chunk_first() AND job_chunk_last();",
    );
    shop
}

#[track_caller]
fn assert_ended(shop: &Shop, name: &str, state: State, reason: &str) {
    let run = shop.record(name);
    assert_eq!((run.state, run.end_reason.as_deref()), (state, Some(reason)));
}

#[test]
fn a_row_limit_stops_before_it_is_passed_and_resumes_get_through() {
    let shop = shop();
    for copied in [40, 80] {
        shop.call("run chunks.sql --db a.db --max-rows 45").exits(75).says("SQLSTATE 38E00");
        assert_eq!(shop.number("a.db", "SELECT count(*) FROM copy"), copied);
        assert_ended(&shop, "chunks", State::Stopped, "row_limit");
    }
    shop.ok("run chunks.sql --db a.db --max-rows 20");
    assert_eq!(shop.number("a.db", "SELECT sum(i) FROM copy"), 5050);
}

#[test]
fn a_step_that_is_over_the_row_limit_by_itself_is_a_failure() {
    let shop = shop();
    shop.write("big.sql", "INSERT INTO copy VALUES (0);\nINSERT INTO copy SELECT i FROM raw;");
    shop.call("run big.sql --db a.db --max-rows 99").exits(1).says("no resume can get past");
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM copy"), 1);
    assert_ended(&shop, "big", State::Failed, "row_limit");
}

#[test]
fn a_runaway_statement_is_stopped_at_the_row_limit() {
    let shop = shop();
    shop.write("runaway.sql", "INSERT INTO copy VALUES (0);\nINSERT INTO copy SELECT value FROM generate_series(1, 1e15);");
    shop.call("run runaway.sql --db a.db --max-rows 1000").exits(1).says("one step is over it");
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM copy"), 1);
}

#[test]
fn a_warning_limit_stops_a_run_and_fails_one_that_cannot_advance() {
    let shop = shop();
    shop.write("warn.sql", "INSERT INTO copy SELECT job_log('warn', 'odd');\n".repeat(3));
    shop.call("run warn.sql --db a.db --max-warnings 0").exits(1).says("no resume can get past");
    shop.call("run warn.sql --db a.db --max-warnings 2 --log-level error").exits(75);
    assert_ended(&shop, "warn", State::Stopped, "warning_limit");
    shop.ok("run warn.sql --db a.db --max-warnings 2");
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM copy"), 3);
}

#[test]
fn a_time_limit_is_a_stop_after_progress_and_a_failure_without() {
    let shop = shop();
    shop.write("slow.sql", format!("INSERT INTO copy VALUES (1);\nSELECT job_config('time_limit', 0.05);\nINSERT INTO copy {ENDLESS}"));
    shop.call("run slow.sql --db a.db").exits(75);
    assert_ended(&shop, "slow", State::Stopped, "time_limit");
    shop.call("run slow.sql --db a.db --time-limit 0.05").exits(1).says("no resume can get past");
    assert_ended(&shop, "slow", State::Failed, "time_limit");
    shop.call("exec --name nap --time-limit 0.05 -- sleep 1000").exits(75);
    assert_ended(&shop, "nap", State::Stopped, "time_limit");
}

#[test]
fn jobs_that_a_job_starts_inherit_its_limits() {
    let shop = shop();
    shop.call("exec --name parent --max-rows 25 -- jobend run chunks.sql --db a.db").exits(75);
    assert_ended(&shop, "chunks", State::Stopped, "row_limit");
    shop.write("outer.sql", ".shell jobend run chunks.sql --db a.db");
    shop.call("run outer.sql --max-rows 35").exits(1);
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM copy"), 50);
    shop.ok("exec --name show --time-limit 1h --max-warnings 3 -- sh -c 'echo $JOBEND_TIME_LIMIT $JOBEND_MAX_WARNINGS'").prints("1h 3\n");
}
