//! What only the sqlite3 shell does, and what the manual tells its users.

use std::io::Write;

use crate::host::{Kind, Program, database, for_hosts_but, open};
use crate::support::extension::EXTENSION;
use crate::support::process::{Finished, Running, Sandbox, Signal};
use crate::transactions::endless_insert;

const NOT_THE_SHELL: &[Kind] =
    &[Kind::Python, Kind::Apsw, Kind::Node, Kind::NodeSqlite, Kind::Linked, Kind::Loaded];

fn run_script(program: &Program, sandbox: &Sandbox, script: &str) -> Finished {
    let mut shell = Running::spawn(&mut program.command(sandbox));
    shell.send(script);
    shell.finish()
}

fn rows(sandbox: &Sandbox, file: &str, table: &str) -> i64 {
    let db = rusqlite::Connection::open(sandbox.path(file)).unwrap();
    db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn a_dot_command_that_swallows_a_stop_does_not_exit_with_zero() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        for command in [".dump", ".sha3sum", ".clone copy.db"] {
            run_script(program, &database(), &format!("{command}\n")).exits(0);
            let script = format!("SELECT end_job();\n{command}\n.print went on\n");
            let shell = run_script(program, &database(), &script).exits(1).says("38E00");
            assert!(shell.stdout.ends_with("went on\n"), "{shell:?}");
        }
    });
}

#[test]
fn a_shell_whose_work_was_not_stopped_keeps_its_exit_code() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        run_script(program, &database(), "DELETE FROM old;\nSELECT end_job();\n").exits(0);
        run_script(program, &database(), "SELECT end_job();\n.dump\n.exit 3\n").exits(3);
    });
}

#[test]
fn no_program_runs_between_a_stop_and_the_clean_up() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        let stops =
            [".import --csv in.csv new", ".dump", "DELETE FROM old;", "SELECT check_job_end();"];
        for stopped in stops {
            let sandbox = database();
            sandbox.write("in.csv", "1\n");
            let harm = ".shell rm in.csv\n.once '|rm in.csv'\nSELECT 1;";
            let script = format!(
                "SELECT end_job();\n.shell touch before\n{stopped}\n{harm}\n\
                 SELECT job_cleanup();\n.shell touch after\n"
            );
            run_script(program, &sandbox, &script).exits(1);
            for file in ["before", "in.csv", "after"] {
                assert!(sandbox.path(file).exists(), "{file}, after {stopped}");
            }
        }
    });
}

#[test]
fn a_stopped_dump_ends_in_rollback() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        let dump = run_script(program, &database(), "SELECT end_job();\n.dump\n").stdout;
        assert!(dump.lines().last().unwrap().starts_with("ROLLBACK;"), "{dump}");
    });
}

#[test]
fn no_database_is_copied_over_another_until_the_clean_up() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        let sandbox = database();
        run_script(program, &sandbox, ".backup other.db\nDELETE FROM old;\n").exits(0);
        for command in [".backup other.db", ".save other.db", ".restore other.db"] {
            run_script(program, &sandbox, &format!("SELECT end_job();\n{command}\n")).exits(1);
            assert_eq!(["test.db", "other.db"].map(|file| rows(&sandbox, file, "old")), [0, 3]);
        }
        run_script(program, &sandbox, "SELECT end_job(), job_cleanup();\n.backup other.db\n")
            .exits(0);
        assert_eq!(rows(&sandbox, "other.db", "old"), 0);
    });
}

#[test]
fn the_guard_follows_the_shell_to_another_database() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        let mut host = program.listening();
        host.run_all(".open :memory:\n .open test.db");
        host.terminate_during(&endless_insert()).was_interrupted();
        host.run("DELETE FROM old;").was_interrupted();
        host.cleans_up();
        host.finish().has("old", 3).has("audit", 1);
    });
}

#[test]
fn a_stopped_import_reads_no_further_and_the_script_does() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        for source in ["in.csv", "'|cat in.csv'"] {
            let sandbox = database();
            sandbox.write("in.csv", format!("{}\n", "x".repeat(200)).repeat(100_000));
            let padding = "-- more than the shell reads ahead\n".repeat(1000);
            let clean_up = "SELECT job_cleanup();\nINSERT INTO audit VALUES (1);";
            let script = format!(".import --csv {source} new\n{padding}{clean_up}\n");
            sandbox.write("job.sql", script);
            let shell = run_script(program, &sandbox, "SELECT end_job();\n.read job.sql\n");
            assert!(shell.exits(1).stderr.lines().count() < 50_000, "{source}");
            assert_eq!(["new", "audit"].map(|table| rows(&sandbox, "test.db", table)), [0, 1]);
        }
    });
}

#[test]
fn an_import_into_a_new_table_is_refused_for_the_right_reason() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        let sandbox = database();
        sandbox.write("in.csv", "x\n1\n");
        let script = "SELECT end_job();\n.import --csv in.csv made\n";
        run_script(program, &sandbox, script).exits(1).says("interrupted");
    });
}

#[test]
fn the_shell_stores_every_insert_that_it_does_not_report() {
    const INSERTS: usize = 30_000;
    for_hosts_but(NOT_THE_SHELL, |program| {
        let mut host = program.listening();
        host.sandbox.write("inserts.sql", "INSERT INTO new VALUES (1);\n".repeat(INSERTS));
        let refused = host.terminate_during(".read inserts.sql").fails().errors.len();
        host.finish().has("new", (INSERTS - refused) as i64);
    });
}

#[test]
fn no_row_of_an_import_under_way_is_committed() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        let mut host = program.listening();
        assert!(host.sandbox.command("mkfifo").arg("in.csv").status().unwrap().success());
        host.send(".import --csv in.csv new");
        let mut file = std::fs::File::create(host.sandbox.path("in.csv")).unwrap();
        // This is more than a pipe holds, so rows have been inserted when it returns.
        file.write_all("1234567\n".repeat(30_000).as_bytes()).unwrap();
        host.terminate();
        let _ = file.write_all("1234567\n".repeat(100).as_bytes());
        drop(file);
        host.reply().fails();
        host.cleans_up();
        host.finish().has("new", 0).has("audit", 1);
    });
}

#[test]
fn an_import_after_the_clean_up_call_does_not_end_a_stopped_transaction() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        let mut host = program.listening();
        host.sandbox.write("in.csv", "1\n");
        host.run("BEGIN;").succeeds();
        host.terminate_during(&endless_insert()).was_interrupted();
        host.run("SELECT job_cleanup();").gives("1");
        for _ in 0..2 {
            host.run(".import --csv in.csv new").succeeds();
            host.run("DROP TABLE old;").was_interrupted();
        }
        host.run("COMMIT;");
        host.cleans_up();
        host.finish().has("old", 3).has("new", 2).has("audit", 1);
    });
}

#[test]
fn a_script_that_bails_runs_no_dot_command_after_an_end() {
    for_hosts_but(NOT_THE_SHELL, |program| {
        for work in [&endless_insert(), "SELECT job_sleep(600);", "SELECT job_sleep(600);\n.dump"] {
            let sandbox = database();
            let mut shell = Running::spawn(&mut program.command(&sandbox));
            shell.send(".bail on\nSELECT 'listening: ' || job_listen();\n");
            shell.wait_for("listening: 1");
            shell.send(&format!("{work}\nSELECT check_job_end();\n.shell touch harm\n"));
            shell.signal(Signal::TERM);
            shell.finish().exits(1).says("SQLSTATE 38E00");
            assert!(!sandbox.path("harm").exists());
        }
    });
}

#[test]
fn the_manuals_script_cleans_up_after_a_stop_and_only_then() {
    let manual = include_str!("../../docs/sqlite.md");
    let script = manual.split_once("```sql\n").unwrap().1.split_once("```").unwrap().0;
    let script = script.replace("./libjobend", EXTENSION.to_str().unwrap());
    let (before, after) = script.split_once("DELETE").unwrap();
    for_hosts_but(NOT_THE_SHELL, |program| {
        for (is_ended, expected) in [(false, "0 3 0"), (true, "3 0 1")] {
            let sandbox = database();
            let db = open(&sandbox);
            db.execute_batch("ALTER TABLE old RENAME TO sale; ALTER TABLE new RENAME TO archive")
                .unwrap();
            let mut shell = Running::spawn(&mut program.command(&sandbox));
            shell.send(&format!("{before}.print copied\n"));
            shell.wait_for("copied");
            if is_ended {
                shell.signal(Signal::TERM);
            }
            shell.send(&format!("DELETE{after}"));
            shell.finish();
            let count = |table| {
                db.query_row(&format!("SELECT '' || count(*) FROM {table}"), [], |row| {
                    row.get::<_, String>(0)
                })
            };
            assert_eq!(
                ["sale", "archive", "audit"].map(|table| count(table).unwrap()).join(" "),
                expected
            );
        }
    });
}
