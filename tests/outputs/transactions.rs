//! The library's calls.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use jobend::datafusion::output::{self, Spill, Transaction};
use jobend::{Job, Mode, Session, SqlError, SqlState};

use crate::files::{lines, litter, read, tree};
use crate::support::process::{Sandbox, wait_until};

const FORMATS: [&str; 3] = ["parquet", "csv", "json"];
const SUMMARY: &str = "SELECT count(*), min(n), max(n) FROM t";

struct Host {
    sandbox: Sandbox,
    ctx: SessionContext,
    session: Arc<Session>,
}

impl Host {
    fn new() -> Self {
        let ctx = SessionContext::new();
        let session = jobend::datafusion::attach(&ctx, &Job::new()).unwrap();
        Self { sandbox: Sandbox::new(), ctx, session }
    }

    /// Makes the paths that start with `@` absolute.
    fn text(&self, sql: &str) -> String {
        sql.replace('@', &format!("{}/", self.sandbox.dir().display()))
    }

    fn begin(&self) -> Transaction {
        Transaction::new(&self.ctx, &self.session)
    }

    async fn attempt(&self, sql: &str) -> Result<Vec<String>> {
        Ok(lines(&output::sql(&self.ctx, &self.session, &self.text(sql)).await?))
    }

    async fn run(&self, sql: &str) -> Vec<String> {
        self.attempt(sql).await.unwrap()
    }

    async fn within(&self, transaction: &mut Transaction, sql: &str) -> Vec<String> {
        lines(&transaction.sql(&self.text(sql)).await.unwrap())
    }

    async fn refuses(&self, sql: &str, cause: &str) {
        let before = tree(self.sandbox.dir());
        let error = self.attempt(sql).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(tree(self.sandbox.dir()), before);
    }

    async fn summary(&self, path: &str, format: &str) -> String {
        read(&self.sandbox.path(path), format, SUMMARY).await.remove(0)
    }

    async fn create_table(&self, format: &str) {
        self.run(&format!(
            "CREATE EXTERNAL TABLE t (n BIGINT, day BIGINT) STORED AS {format} PARTITIONED BY (day) LOCATION '@t/'"
        ))
        .await;
    }
}

fn rows(first: u64, last: u64) -> String {
    format!("SELECT value AS n, value % 3 AS day FROM generate_series({first}, {last})")
}

/// Each kind of write, as the path that it changes and the statement.
fn writes(format: &str, rows: &str) -> [(String, String); 4] {
    [
        (format!("one.{format}"), format!("COPY ({rows}) TO '@one.{format}'")),
        ("flat".into(), format!("COPY ({rows}) TO '@flat' STORED AS {format}")),
        (
            "days".into(),
            format!("COPY ({rows}) TO '@days/' STORED AS {format} PARTITIONED BY (day)"),
        ),
        ("t".into(), format!("INSERT INTO t {rows}")),
    ]
}

fn is_end(error: &datafusion::error::DataFusionError) -> bool {
    SqlError::of(error).is_some_and(|error| error.state == SqlState::JOB_ENDED)
}

#[tokio::test]
async fn copy_replaces_and_insert_adds_only_at_the_commit() {
    for format in FORMATS {
        let host = Host::new();
        host.create_table(format).await;
        let mut transaction = host.begin();
        for (_, sql) in writes(format, &rows(1, 10)) {
            assert_eq!(host.run(&sql).await, ["10"]);
        }
        for (path, sql) in writes(format, &rows(11, 12)) {
            host.within(&mut transaction, &sql).await;
            assert_eq!(host.summary(&path, format).await, "10,1,10");
        }
        transaction.commit().await.unwrap();
        for (path, _) in writes(format, "") {
            let expected = if path == "t" { "12,1,12" } else { "2,11,12" };
            assert_eq!(host.summary(&path, format).await, expected, "{path}");
        }
        assert!(!host.sandbox.path("days/day=1").exists());
        assert_eq!(litter(host.sandbox.dir()), [""; 0].map(std::path::PathBuf::from));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_end_in_the_middle_of_a_write_leaves_yesterdays_output_and_no_litter() {
    for format in FORMATS {
        let host = Host::new();
        host.create_table(format).await;
        for (_, sql) in writes(format, &rows(1, 10)) {
            host.run(&sql).await;
        }
        let before = tree(host.sandbox.dir());
        for (path, sql) in writes(format, &rows(11, 1 << 60)) {
            let (job, folder) = (host.session.job().clone(), host.sandbox.dir().to_owned());
            let ender = std::thread::spawn(move || {
                wait_until("the write has a stage", || !litter(&folder).is_empty());
                std::thread::sleep(std::time::Duration::from_millis(100));
                job.request_end(Mode::Controlled);
            });
            assert!(is_end(&host.attempt(&sql).await.unwrap_err()));
            ender.join().unwrap();
            host.session.job().reset();
            assert_eq!(host.summary(&path, format).await, "10,1,10");
            wait_until("the stage is gone", || tree(host.sandbox.dir()) == before);
        }
    }
}

#[tokio::test]
async fn only_a_quiesce_or_clean_up_lets_staged_work_commit() {
    for (mode, cleans_up, commits) in [
        (Mode::Controlled, false, false),
        (Mode::Controlled, true, true),
        (Mode::Quiesce, false, true),
    ] {
        let host = Host::new();
        let mut transaction = host.begin();
        host.within(&mut transaction, "COPY (SELECT 1) TO '@one.csv'").await;
        host.session.job().request_end(mode);
        assert!(!cleans_up || host.session.cleanup());
        let more = transaction.sql(&host.text("COPY (SELECT 2) TO '@one.csv'")).await;
        assert_eq!(
            (more.is_ok(), host.attempt("COPY (SELECT 3) TO '@one.csv'").await.is_ok()),
            (commits, cleans_up)
        );
        let outcome = transaction.commit().await;
        assert_eq!(
            outcome.map_err(|error| is_end(&error)),
            if commits { Ok(()) } else { Err(true) }
        );
        assert_eq!(tree(host.sandbox.dir()).len(), usize::from(commits));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_end_as_soon_as_the_first_output_shows_is_too_late_to_fail_the_commit() {
    let host = Host::new();
    let mut transaction = host.begin();
    for file in 0..20 {
        host.within(&mut transaction, &format!("COPY (SELECT 1) TO '@{file}.csv'")).await;
    }
    let (job, first) = (host.session.job().clone(), host.sandbox.path("0.csv"));
    let ender = std::thread::spawn(move || {
        wait_until("the first output shows", || first.exists());
        job.request_end(Mode::Controlled);
    });
    transaction.commit().await.unwrap();
    ender.join().unwrap();
    assert_eq!(tree(host.sandbox.dir()).len(), 20);
}

#[tokio::test]
async fn later_statements_see_earlier_writes_and_other_sessions_do_not() {
    for format in FORMATS {
        let host = Host::new();
        host.create_table(format).await;
        host.run(&format!("INSERT INTO t {}", rows(1, 3))).await;
        symlink(host.sandbox.dir(), host.sandbox.path("alias")).unwrap();
        let mut transaction = host.begin();
        for (sql, summary) in [
            (format!("INSERT INTO t {}", rows(4, 6)), "6,1,6"),
            ("INSERT INTO t SELECT n + 6, day FROM t".into(), "12,1,12"),
            ("INSERT OVERWRITE t SELECT * FROM t WHERE n > 2".into(), "10,3,12"),
            (format!("INSERT INTO t {}", rows(13, 13)), "11,3,13"),
        ] {
            host.within(&mut transaction, &sql).await;
            assert_eq!(host.within(&mut transaction, SUMMARY).await, [summary]);
            assert_eq!(host.run(SUMMARY).await, ["3,1,3"]);
        }
        for (path, sql) in &writes(format, "SELECT * FROM t")[..3] {
            host.within(&mut transaction, sql).await;
            let table = format!(
                "CREATE OR REPLACE EXTERNAL TABLE c STORED AS {format} LOCATION '@alias/{path}'"
            );
            host.within(&mut transaction, &table).await;
            assert_eq!(
                host.within(&mut transaction, "SELECT sum(n) FROM c WHERE day = 1").await,
                ["34"]
            );
        }
        transaction.commit().await.unwrap();
        assert_eq!(host.run(SUMMARY).await, ["11,3,13"]);
    }
}

#[tokio::test]
async fn the_session_sees_a_folder_that_it_had_listed_before_it_was_replaced() {
    let host = Host::new();
    host.create_table("parquet").await;
    for last in [5, 7] {
        host.run(&format!("INSERT OVERWRITE t {}", rows(1, last))).await;
        let plain = host.ctx.sql(SUMMARY).await.unwrap().collect().await.unwrap();
        assert_eq!(lines(&plain), [format!("{last},1,{last}")]);
    }
}

#[tokio::test]
async fn a_failed_statement_stages_nothing_and_keeps_the_earlier_ones() {
    let host = Host::new();
    host.create_table("csv").await;
    let mut transaction = host.begin();
    host.within(&mut transaction, &format!("INSERT INTO t {}", rows(1, 3))).await;
    let failing = format!("INSERT INTO t SELECT 1 / (50000 - n), day FROM ({})", rows(1, 60_000));
    assert!(transaction.sql(&failing).await.unwrap_err().to_string().contains("Divide by zero"));
    transaction.commit().await.unwrap();
    assert_eq!(host.summary("t", "csv").await, "3,1,3");
}

#[tokio::test]
async fn writes_behind_explain_analyze_and_execute_are_staged_too() {
    let host = Host::new();
    host.create_table("csv").await;
    let mut transaction = host.begin();
    for sql in [
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '@one.csv'",
        "EXPLAIN COPY (SELECT 1) TO '@never.csv'",
        "PREPARE add(BIGINT) AS INSERT INTO t VALUES ($1, 1)",
        "EXECUTE add(7)",
    ] {
        host.within(&mut transaction, sql).await;
    }
    assert_eq!(tree(host.sandbox.dir()), litter(host.sandbox.dir()));
    transaction.commit().await.unwrap();
    assert_eq!(host.summary("t", "csv").await, "1,7,7");
    assert!(host.sandbox.path("one.csv").exists() && !host.sandbox.path("never.csv").exists());
}

#[tokio::test]
async fn replacing_a_folder_keeps_notes_and_refuses_other_peoples_data() {
    let host = Host::new();
    let copy = |rows| format!("COPY ({rows}) TO '@days/' STORED AS csv PARTITIONED BY (day)");
    host.run(&copy(rows(1, 3))).await;
    let notes = [
        "days/README.md",
        "days/.git/HEAD",
        "days/day=1/_SUCCESS",
        "days/jobend-0000000000000000.csv.bak/",
    ];
    for note in &notes[..3] {
        host.sandbox.write(note, "mine");
    }
    for foreign in
        ["days/mine.csv", "days/day=2/AAAAAAAAAAAAAAAA.CSV", notes[3].trim_end_matches('/')]
    {
        let path = host.sandbox.write(foreign, "n\n1\n");
        host.refuses(&copy(rows(5, 5)), &format!("it holds {}", &foreign[5..])).await;
        fs::remove_file(path).unwrap();
    }

    // One that arrives while the statement runs is seen at the commit.
    let mut transaction = host.begin();
    host.within(&mut transaction, &copy(rows(5, 5))).await;
    host.sandbox.write("days/photos/cat.jpg", "mine");
    assert!(transaction.commit().await.unwrap_err().to_string().contains("it holds photos"));
    fs::remove_dir_all(host.sandbox.path("days/photos")).unwrap();

    host.run(&copy(rows(5, 5))).await;
    assert_eq!(host.summary("days/day=2", "csv").await, "1,5,5");
    assert!(!host.sandbox.path("days/day=0").exists());
    notes[..3].iter().for_each(|note| assert_eq!(host.sandbox.read(note), "mine"));
}

#[tokio::test]
async fn a_replaced_output_keeps_its_permissions_and_the_links_to_it() {
    let host = Host::new();
    for (path, sql) in &writes("csv", &rows(1, 3))[..3] {
        host.run(sql).await;
        let (link, real) = (host.sandbox.path(path), host.sandbox.path(&format!("real-{path}")));
        fs::rename(&link, &real).unwrap();
        symlink(&real, &link).unwrap();
        fs::set_permissions(&real, Permissions::from_mode(0o710)).unwrap();
        host.run(&sql.replace("(1, 3)", "(4, 4)")).await;
        assert!(link.is_symlink());
        assert_eq!(fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o710);
        assert_eq!(host.summary(path, "csv").await, "1,4,4");
    }
}

#[tokio::test]
async fn what_cannot_be_all_or_nothing_is_refused() {
    let host = Host::new();
    host.sandbox.write("log.csv", "n\n1\n");
    host.run("CREATE EXTERNAL TABLE single STORED AS csv LOCATION '@log.csv'").await;
    host.run("CREATE UNBOUNDED EXTERNAL TABLE feed (n BIGINT) STORED AS csv LOCATION '@log.csv'")
        .await;
    host.refuses("INSERT INTO single VALUES (2)", "must be a folder").await;
    host.refuses("INSERT INTO feed VALUES (2)", "cannot be made all or nothing").await;
    host.refuses("COPY (SELECT 1) TO 'memory://bucket/x.csv'", "local file system only").await;
    host.refuses("COPY (SELECT 1) TO '@*.csv'", "wildcard").await;
    host.refuses("COPY (SELECT 1 a, 2 b) TO '@log.csv' PARTITIONED BY (a)", "not a folder").await;

    let mut transaction = host.begin();
    host.within(&mut transaction, "COPY (SELECT 1) TO '@outer/' STORED AS csv").await;
    let inner = transaction.sql(&host.text("COPY (SELECT 1) TO '@outer/inner.csv'")).await;
    assert!(inner.unwrap_err().to_string().contains("one is inside the other"));
    let bypass =
        transaction.context().unwrap().sql(&host.text("COPY (SELECT 1) TO '@x.csv'")).await;
    assert!(bypass.unwrap().collect().await.is_err() && !host.sandbox.path("x.csv").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_inserts_all_land() {
    let host = Host::new();
    host.create_table("csv").await;
    let inserts: Vec<_> =
        (0..12).map(|at| format!("INSERT INTO t {}", rows(at * 3 + 1, at * 3 + 3))).collect();
    futures::future::join_all(inserts.iter().map(|sql| host.run(sql))).await;
    assert_eq!(host.summary("t", "csv").await, "36,1,36");
    assert!(litter(host.sandbox.dir()).is_empty());
}

#[tokio::test]
async fn sweeping_takes_only_what_a_dead_run_of_ours_left() {
    let host = Host::new();
    let mut live = host.begin();
    host.within(&mut live, "COPY (SELECT 1) TO '@live.csv'").await;
    let _live_spill = Spill::new(host.sandbox.dir()).unwrap();
    for lookalike in [
        ".jobend-stage-notes/jobend.lock",
        ".jobend-stage-abcdefghijkl/x",
        "jobend-spill-abcdefghijkl/x",
        "x.csv#1",
        "datafusion-abcdef/x",
    ] {
        host.sandbox.write(lookalike, "mine");
    }
    let before = tree(host.sandbox.dir());
    for dead in [".jobend-stage-000000000000", "jobend-spill-000000000000"] {
        host.sandbox.write(&format!("{dead}/jobend.lock"), "");
        host.sandbox.write(&format!("{dead}/new/half.csv#1"), "1");
    }
    output::recover(host.sandbox.dir()).unwrap();
    drop(Spill::new(host.sandbox.dir()).unwrap());
    assert_eq!(tree(host.sandbox.dir()), before);
    live.commit().await.unwrap();
}

#[tokio::test]
async fn a_table_is_not_written_where_it_would_then_show_other_rows() {
    let host = Host::new();
    host.sandbox.write("t/000000_0", "n\n1\n");
    host.run("CREATE EXTERNAL TABLE t (n INT) STORED AS csv LOCATION '@t/'").await;
    host.refuses("INSERT OVERWRITE t SELECT n * 10 FROM t", "it holds 000000_0").await;
    host.run("CREATE EXTERNAL TABLE some (n INT) STORED AS csv LOCATION '@t/in_*.csv'").await;
    host.refuses("INSERT INTO some VALUES (2)", "wildcard").await;
}

#[tokio::test]
async fn delete_and_update_never_lose_their_condition() {
    let host = Host::new();
    host.run("CREATE TABLE t (n INT) AS VALUES (1), (2), (3)").await;
    host.run("CREATE TABLE u (n INT) AS VALUES (1)").await;
    for write in ["DELETE FROM t", "UPDATE t SET n = 0", "EXPLAIN ANALYZE DELETE FROM t"] {
        for condition in [
            "n IN (SELECT n FROM u)",
            "EXISTS (SELECT 1 FROM u WHERE u.n = t.n)",
            "n = (SELECT max(n) FROM u)",
        ] {
            host.refuses(&format!("{write} WHERE {condition}"), "by a subquery").await;
        }
        for condition in ["false", "'no' = 'yes'", "n > 0 AND NULL"] {
            let count = host.run(&format!("{write} WHERE {condition}")).await;
            assert!(count == ["0"] || write.starts_with("EXPLAIN"), "{count:?}");
            assert_eq!(host.run(SUMMARY).await, ["3,1,3"]);
        }
    }
    assert_eq!(host.run("DELETE FROM t WHERE n = 3").await, ["1"]);
    assert_eq!(host.run(SUMMARY).await, ["2,1,2"]);
}

#[tokio::test]
async fn a_stop_costs_no_table_in_memory() {
    let host = Host::new();
    host.run("CREATE TABLE t AS SELECT 1 AS n").await;
    for sql in ["CREATE OR REPLACE TABLE t AS SELECT end_job() FROM range(1000000)", "DROP TABLE t"]
    {
        let error = host.attempt(sql).await.unwrap_err();
        assert_eq!(SqlError::of(&error).unwrap().state, SqlState::JOB_ENDED, "{sql}");
    }
    host.session.cleanup();
    assert_eq!(host.run("SELECT n FROM t").await, ["1"]);
    host.run("DROP TABLE t").await;
}
