//! A host may take any one hook back. Its own then works, and the guard still holds.

use crate::host::{ENDLESS, Host, Kind, Program, for_hosts};
use crate::transactions::{copy_then_drop, delete_then_refill};

fn hooks_of(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Node | Kind::NodeSqlite => &[],
        Kind::Shell | Kind::Python => &["progress", "trace"],
        Kind::Apsw | Kind::Linked | Kind::Loaded => &["progress", "trace", "commit"],
    }
}

/// Runs `test` on a listening host for each hook that it can take.
pub fn for_hooks(test: impl Fn(Host, &str)) {
    for_hosts(|program: &Program| {
        for hook in hooks_of(program.kind) {
            println!("hook: {hook}");
            let mut host = program.listening();
            let take = match (program.kind, *hook) {
                (Kind::Shell, "progress") => ".progress 100 --quiet".into(),
                (Kind::Shell, _) => ".trace trace.txt".into(),
                _ => format!(".hook {hook}"),
            };
            host.run(&take).succeeds();
            test(host, hook);
        }
    });
}

#[test]
fn the_hosts_hook_works_before_and_after_a_stop() {
    for_hooks(|mut host, hook| {
        host.terminate_during(&format!("{ENDLESS} SELECT max(i) FROM n;")).was_interrupted();
        host.run("SELECT job_cleanup();").gives("1");
        let write = "INSERT INTO new SELECT i FROM numbers;";
        match (host.kind, hook) {
            // The shell's handler fails a statement at its limit.
            (Kind::Shell, "progress") => {
                host.run(".progress 100 --quiet --limit 2").succeeds();
                host.run(write).was_interrupted();
            }
            (Kind::Shell, _) => {
                host.run_all(&format!("{write}\n .trace off"));
                assert!(host.sandbox.read("trace.txt").contains(write));
            }
            _ => {
                host.run_all(&format!(".calls\n {write}"));
                host.run(".calls").gives("1");
            }
        }
    });
}

#[test]
fn a_stopped_copy_never_loses_its_original() {
    for_hooks(|mut host, _| copy_then_drop(&mut host, false));
    for_hooks(|mut host, _| copy_then_drop(&mut host, true));
}

#[test]
fn a_failed_refill_never_commits_its_delete() {
    for_hooks(|mut host, _| delete_then_refill(&mut host, false));
    for_hooks(|mut host, _| delete_then_refill(&mut host, true));
}

#[test]
fn a_stream_of_inserts_stops() {
    for_hooks(|mut host, _| {
        if host.kind != Kind::Shell {
            host.run("BEGIN;").succeeds();
            host.terminate_during(".cached INSERT INTO new VALUES (1)").was_interrupted();
            host.run("SELECT job_cleanup();").gives("1");
            host.run_all("BEGIN;\n INSERT INTO audit VALUES (1);\n COMMIT;");
            host.finish().has("new", 0).has("audit", 1);
        }
    });
}
