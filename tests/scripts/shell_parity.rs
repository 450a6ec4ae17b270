//! The same script under `jobend run` and under the sqlite3 shell gives the same files.
//!
//! These need the shell, so they are ignored by default. `JOBEND_TEST_SHELL` names one to use in
//! place of the one on the path.

use crate::support::etl;
use crate::support::process::{Finished, Running};
use crate::{Fixture, contents};

fn shell(job: &Fixture, input: &str) -> Finished {
    let program = std::env::var("JOBEND_TEST_SHELL").unwrap_or("sqlite3".into());
    let mut running = Running::spawn(job.command(program).args(["-init", "/dev/null", "job.db"]));
    running.send(input);
    running.finish()
}

#[track_caller]
fn assert_parity(script: &str) -> Fixture {
    // Until a script sets a mode, jobend prints tables and the shell lists.
    let script = format!(".mode list\n{script}");
    let [ours, theirs] = [(); 2].map(|()| {
        let job = Fixture::new(&script);
        job.write("people.csv", "\u{feff}id,name\r\n1,\"Lovelace, Ada\"\r\n2,\"say \"\"hi\"\"\"\r\n3,\"two\nlines\"\r\n4,O'Neil");
        job.write("visits.tsv", "person\tcost\tnote\n1\t2.50\tfirst visit\n1\t4\t\n2\t1e2\tÉ\n3\t-0.25\t007\n");
        job.write("included.txt", "CREATE TABLE kept AS\nSELECT * FROM note;\n.print included\n");
        etl::write_inputs(job.dir(), 0.001);
        job
    });
    let (ran, expected) = (ours.go(&[]), shell(&theirs, &script));
    assert_eq!(
        (ran.status.code(), &ran.stdout),
        (expected.status.code(), &expected.stdout),
        "{ran:#?}\n{expected:#?}"
    );
    assert!(
        contents(&ours.open("job.db")) == contents(&theirs.open("job.db")),
        "{ran:#?}\n{expected:#?}"
    );
    assert_eq!(ours.files(), theirs.files());
    for name in ours.files().iter().filter(|name| !["job.db", "in"].contains(&name.as_str())) {
        assert_eq!(ours.read(name), theirs.read(name), "{name}");
    }
    theirs
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn scripts_give_the_shells_database_and_files() {
    for script in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/parity")).unwrap()
    {
        assert_parity(&std::fs::read_to_string(script.unwrap().path()).unwrap());
    }
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn an_etl_job_and_its_dump_give_the_shells_database() {
    let loaded = assert_parity(&etl::script(None));
    loaded.sql(
        "CREATE VIRTUAL TABLE words USING fts5 (text); INSERT INTO words VALUES ('one' || char(10, 13) || 'two');
         CREATE TABLE odd (id INTEGER PRIMARY KEY AUTOINCREMENT, a); INSERT INTO odd (a) VALUES (x'00ff'), (2.5), ('a;''b'), (NULL);
         CREATE VIEW few AS SELECT * FROM odd; CREATE TRIGGER keep BEFORE DELETE ON odd BEGIN SELECT raise(ABORT, 'no;'); END; ANALYZE monthly;",
    );
    assert_parity(&shell(&loaded, ".dump").exits(0).stdout);
}
