//! Every kind of statement stops, and leaves the database as it was.

use std::sync::LazyLock;

use crate::host::{ENDLESS, IDIOM, database, for_hosts, open};
use crate::support::process::Sandbox;
use crate::support::tpch;

/// Statements that would run for minutes or more on the usual tables.
pub fn endless_statements() -> Vec<String> {
    let cube = "numbers a, numbers b, numbers c";
    let slow = "(SELECT count(*) FROM numbers b, numbers c WHERE b.i + c.i > numbers.i)";
    vec![
        format!("SELECT count(*) FROM {cube};"),
        format!("{ENDLESS} SELECT max(i) FROM n;"),
        format!("SELECT a.i FROM {cube} ORDER BY a.i * b.i % c.i LIMIT 1;"),
        format!("SELECT a.i * b.i % c.i, count(*) FROM {cube} GROUP BY 1;"),
        format!("SELECT max(s) FROM (SELECT sum(a.i) OVER (ROWS 5 PRECEDING) AS s FROM {cube});"),
        format!("SELECT count(*) FROM {cube}, json_each('[' || c.i || ']');"),
        format!("UPDATE numbers SET i = -i WHERE {slow} > 0;"),
        format!("DELETE FROM numbers WHERE {slow} > 0;"),
        format!("CREATE TABLE made AS SELECT DISTINCT a.i FROM {cube} WHERE b.i + c.i > 0;"),
        format!("INSERT INTO old SELECT a.i FROM {cube} WHERE a.i + b.i + c.i < 9 RETURNING x;"),
    ]
}

#[test]
fn long_statements_stop_again_and_again() {
    for_hosts(|program| {
        for statement in endless_statements() {
            let mut host = program.listening();
            host.terminate_during(&statement).was_interrupted();
            host.run("SELECT job_sqlstate();").gives("38E00");
            host.run(&statement).was_interrupted();
            host.cleans_up();
            host.finish().has("numbers WHERE i > 0", 3000).has("old", 3).has("sqlite_master", 4);
        }
    });
}

#[test]
fn a_trigger_stops_and_is_undone() {
    for_hosts(|program| {
        let mut host = program.listening();
        let body = "DELETE FROM old; SELECT count(*) FROM numbers a, numbers b, numbers c;";
        host.run(&format!("CREATE TRIGGER slow AFTER INSERT ON new BEGIN {body} END;")).succeeds();
        host.terminate_during("INSERT INTO new VALUES (1);").was_interrupted();
        host.cleans_up();
        host.finish().has("old", 3).has("new", 0);
    });
}

/// A file on which each maintenance statement takes some tenths of a second.
static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let sandbox = database();
    let sql = "
        CREATE TABLE texts AS SELECT a.i * b.i * 7919 % 1000003 || ' ' || b.i AS line FROM numbers a, numbers b WHERE b.i <= 400;
        CREATE VIRTUAL TABLE search USING fts5(line, content = texts);";
    open(&sandbox).execute_batch(sql).unwrap();
    std::fs::read(sandbox.path("test.db")).unwrap()
});

#[test]
fn maintenance_stops_and_changes_nothing() {
    let statements = [
        "CREATE INDEX by_line ON texts (line);",
        "VACUUM;",
        "INSERT INTO search (search) VALUES ('rebuild');",
        "UPDATE texts SET line = upper(line) || '!';",
        "DELETE FROM texts WHERE line LIKE '%1%';",
    ];
    for_hosts(|program| {
        for statement in statements {
            let sandbox = Sandbox::new();
            sandbox.write("test.db", &*LARGE);
            let mut host = program.listening_in(sandbox);
            // The end is timed from within the host, so a slow test cannot come too late.
            host.run("SELECT 1 FROM search LIMIT 0;").succeeds();
            host.send(&format!("SELECT job_config('time_limit', 0.005);\n{statement}"));
            host.reply().succeeds();
            host.reply().fails();
            host.run("SELECT job_sqlstate();").gives("38E00");
            assert!(std::fs::read(host.sandbox.path("test.db")).unwrap() == *LARGE, "{statement}");
            host.cleans_up();
        }
    });
}

#[test]
fn a_tpch_join_stops_as_it_is_and_by_the_case_idiom() {
    static TPCH: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let sandbox = database();
        tpch::write_sqlite(&sandbox.path("test.db"), &["orders", "lineitem"], 0.01);
        std::fs::read(sandbox.path("test.db")).unwrap()
    });
    let join = "SELECT count(*) FROM orders JOIN lineitem ON l_shipdate > o_orderdate";
    // A test with no column of the inner table runs only in the outer loop.
    let idiom = IDIOM.replace("IsJobEnd()='1'", "IsJobEnd()='1' AND l_orderkey + o_orderkey > 0");
    for_hosts(|program| {
        for (sql, error) in [
            (format!("{join};"), "interrupted"),
            (format!("{join} AND {idiom};"), "SQLSTATE 38E00: Controlled Shutdown Request"),
            (format!("{join} AND {IDIOM};"), ""),
        ] {
            let sandbox = Sandbox::new();
            sandbox.write("test.db", &*TPCH);
            let mut host = program.listening_in(sandbox);
            host.terminate_during(&sql).fails_with(error);
            host.run("SELECT job_sqlstate();").gives("38E00");
            host.cleans_up();
            host.finish().has("audit", 1);
        }
    });
}

#[test]
fn a_turning_loop_fails_with_its_own_state_and_message() {
    let check = "raise_error_if(is_job_ending(), '75001', 'stopped at row ' || i)";
    for_hosts(|program| {
        // The second loop takes milliseconds a row, in few opcodes.
        for work in ["i", "length(hex(zeroblob(1000000 + i % 2)))"] {
            let mut host = program.listening();
            let sql = format!("{ENDLESS} SELECT max({work}) FROM n WHERE {check};");
            host.terminate_during(&sql).fails_with("SQLSTATE 75001: stopped at row");
            host.run("SELECT job_sqlstate();").gives("75001");
        }
    });
}

#[test]
fn a_statement_of_few_and_slow_opcodes_stops() {
    for_hosts(|program| {
        let mut host = program.listening();
        let sql = format!("{ENDLESS} SELECT max(length(hex(zeroblob(20000000 + i % 2)))) FROM n;");
        host.terminate_during(&sql).was_interrupted();
        host.cleans_up();
    });
}

#[test]
fn every_connection_and_thread_of_the_job_stops() {
    crate::host::for_hosts_but(&[crate::host::Kind::Shell], |program| {
        let mut host = program.listening();
        let reply = host.terminate_during(&format!(".threads {ENDLESS} SELECT max(i) FROM n"));
        assert_eq!(reply.was_interrupted().errors.len(), 4);
    });
}
