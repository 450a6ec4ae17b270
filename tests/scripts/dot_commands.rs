//! Outputs that are published whole, and the other dot commands.

use std::os::unix::fs::PermissionsExt;

use crate::support::process::Signal;
use crate::{Fixture, rows};

#[test]
fn yesterdays_export_survives_a_stop_and_a_kill() {
    for signal in [Signal::TERM, Signal::KILL] {
        let job = Fixture::new(".once out.csv\nSELECT value FROM generate_series(1, :rows);");
        job.write("out.csv", "yesterday");
        let mut running = job.launch(&["--param", "rows=9000000000000000000"]);
        let is_part =
            |name: &String| name.ends_with(".part") && job.path(name).metadata().unwrap().len() > 0;
        crate::support::process::wait_until("the export is under way", || {
            job.files().iter().any(is_part)
        });
        running.signal(signal);
        running.wait();
        assert_eq!(job.read("out.csv"), "yesterday");

        job.go(&["--param", "rows=2"]).exits(0);
        assert_eq!(job.read("out.csv"), "1\n2\n");
        assert_eq!(job.files(), ["job.db", "job.sql", "out.csv"]);
    }
}

#[test]
fn an_output_that_spans_steps_is_taken_up_where_it_stopped() {
    let job = Fixture::gated(
        "CREATE TABLE t (a)",
        ".output log.txt\n.print start\nINSERT INTO t VALUES (1) RETURNING a;\nBEGIN; INSERT INTO t VALUES (2) RETURNING a; {GATE} COMMIT;\n.output\n.print done",
    );
    job.write("log.txt", "yesterday");
    job.go(&[]).exits(75);
    assert_eq!(job.read("log.txt"), "yesterday");
    job.open_gate();
    job.go(&[]).exits(0).prints("done\n");
    assert_eq!(job.read("log.txt"), "start\n1\n2\n");
}

#[test]
fn a_crash_between_the_commit_and_the_rename_is_mended() {
    let job = Fixture::gated(
        "",
        "-- jobend: step hand over\n.once out.txt\nSELECT * FROM gate;\nDELETE FROM gate;",
    );
    assert_eq!(job.go(&["--raise-after=1:9"]).status.code(), None);
    assert!(!job.path("out.txt").exists());
    job.go(&[]).exits(0);
    assert_eq!(job.read("out.txt"), "1\n");
}

#[test]
fn an_export_keeps_its_link_and_permissions_and_a_step_can_read_its_own() {
    let job = Fixture::new(
        "-- jobend: step round trip\n.headers on\n.once link.txt\nSELECT 'today' AS a;\n.import link.txt t",
    );
    let real = job.write("real.txt", "a\nyesterday\n");
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink(&real, job.path("link.txt")).unwrap();
    job.go(&[]).exits(0);
    assert_eq!(
        (job.read("real.txt").as_str(), job.query("SELECT * FROM t").as_str()),
        ("a\ntoday\n", "today")
    );
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn vacuum_into_makes_a_whole_copy_with_no_run_in_it() {
    let job = Fixture::gated("", "CREATE TABLE t AS SELECT 1; VACUUM INTO 'copy' || '.db'; {GATE}");
    job.stop_and_resume().exits(0);
    assert_eq!(rows(&job.open("copy.db"), "SELECT name FROM sqlite_master"), "gate t");
    job.edit("VACUUM INTO 'copy.db';");
    job.go(&[]).exits(1).says("output file already exists");
}

#[test]
fn bail_off_goes_on_after_an_error_and_still_fails() {
    let job = Fixture::gated(
        "CREATE TABLE t (a UNIQUE)",
        ".bail off\nDROP TABLE missing;\nBEGIN; INSERT INTO t VALUES (1); INSERT INTO t VALUES (1); SELEC; INSERT INTO t VALUES (2); COMMIT;\n{GATE}\nINSERT INTO t VALUES (3);",
    );
    job.go(&["--key", "k"]).exits(75).says("job.sql:2: no such table: missing");
    job.open_gate();
    for _ in 0..2 {
        job.go(&["--key", "k"]).exits(1).says("with errors: 3");
    }
    assert_eq!(job.query("SELECT * FROM t"), "1 2 3");
}

#[test]
fn a_finished_shell_step_is_not_repeated_and_a_failed_one_fails_the_run() {
    let job = Fixture::gated(
        "",
        ".load ./libjobend\n.shell echo 'a  b' >> runs\n{GATE}\nDELETE FROM gate;\n.system exit 3",
    );
    job.stop_and_resume().exits(1).says("job.sql:5: `exit 3` failed with exit status: 3");
    assert_eq!(job.read("runs"), "a  b\n");
}

#[test]
fn a_semicolon_after_a_dot_command_is_not_part_of_it() {
    let job = Fixture::new(".mode csv;\n.separator ;\n.import in.csv t;");
    job.write("in.csv", "a;b\n1;2\n");
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT b FROM t"), "2");
}

#[test]
fn errors_in_a_read_file_name_that_file() {
    let job = Fixture::new(".read part.sql\nSELECT 1;");
    job.write("part.sql", "CREATE TABLE t (a);\n\nSELECT missing FROM t");
    job.go(&[]).exits(1).says("part.sql:3: no such column: missing");
}

#[test]
fn a_read_file_that_a_program_rewrites_fails_the_run_wherever_it_stands() {
    for planned in ["", "-- jobend: step old\nSELECT 1;"] {
        let job = Fixture::new(".shell cp new.sql made.sql\n.read made.sql");
        job.write("made.sql", planned);
        job.write("new.sql", "SELECT 2;");
        job.go(&[]).exits(1).says("made.sql is written by this script");
    }
}

#[test]
fn a_hash_comment_hides_neither_a_directive_nor_the_lines_after_a_lone_cr() {
    Fixture::new("# jobend: on end\nSELECT 1;").go(&[]).exits(2).says("is not a directive");
    Fixture::new("# nightly\rSELECT 1;\r").go(&[]).exits(2).says("lone CR");
}

#[test]
fn an_escape_is_a_byte() {
    Fixture::new(".print \"\\302\\246\\x41\\xyz\"").go(&[]).exits(0).prints("¦Axyz\n");
    Fixture::new(".print \\377").go(&[]).exits(2).says("no UTF-8 text");
}

#[test]
fn exports_read_back_as_they_were() {
    let job = Fixture::new(
        "CREATE TABLE t (a, b); CREATE TABLE tabbed (a, b); CREATE TABLE inserted (a, b);
         INSERT INTO t VALUES ('a' || char(13, 10) || 'b', 'c' || char(9) || 'd'), ('\"e', 'f \"g''h');
.mode tabs
.once t.tsv
SELECT * FROM t;
.import t.tsv tabbed
INSERT INTO t VALUES ('h' || char(0) || 'i', x'00ff');
.mode insert inserted
.once t.sql
SELECT * FROM t;",
    );
    job.go(&[]).exits(0);
    job.run(&["run", "t.sql", "--db", "job.db"]).exits(0);
    assert_eq!(job.query("SELECT * FROM tabbed"), job.query("SELECT * FROM t LIMIT 2"));
    assert_eq!(job.query("SELECT * FROM inserted"), job.query("SELECT * FROM t"));
}
