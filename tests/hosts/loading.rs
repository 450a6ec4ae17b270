//! Loading twice, and loads that must fail with a reason.

use crate::host::{Kind, database, for_hosts, for_hosts_but};
use crate::support::extension::EXTENSION;
use crate::support::process::Running;
use crate::transactions::endless_insert;

#[test]
fn a_second_load_forgets_nothing() {
    for_hosts(|program| {
        let (mut host, load) = (program.listening(), format!(".load {}", EXTENSION.display()));
        host.run_all(&format!("{load}\n BEGIN;"));
        host.terminate_during(&endless_insert()).was_interrupted();
        host.run_all(&format!("{load}\n SELECT job_cleanup();"));
        host.run("DROP TABLE old;").was_interrupted();
        host.run("ROLLBACK;");
        host.cleans_up();
        host.finish().has("old", 3).has("audit", 1);
    });
}

#[test]
fn a_bad_variable_fails_the_load_and_is_named() {
    for_hosts(|program| {
        let sandbox = database();
        let host = Running::spawn(program.command(&sandbox).env("JOBEND_GRACE", "soon")).finish();
        assert!(host.says("JOBEND_GRACE: 'soon'").status.code().is_some());
    });
}

#[test]
fn a_host_with_no_job_name_writes_nothing_to_disk() {
    for_hosts_but(&[Kind::Linked], |program| {
        let mut host = program.listening();
        host.end();
        host.cleans_up();
        host.finish();
        assert_eq!(host.sandbox.home().read_dir().unwrap().count(), 0);
    });
}
