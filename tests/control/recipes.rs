//! The recipes in `sql/` that need job control.

use std::os::unix::fs::PermissionsExt;

use jobend::registry::State;

use crate::support::process::Running;
use crate::{Shop, column};

const RECIPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sql");

fn controller(shop: &Shop, day: &str) -> Running {
    let running = shop.spawn(&format!(
        "exec --name sales --key {day} -- sh '{RECIPES}/controller/controller.sh'"
    ));
    shop.until("sales-file", State::Running);
    running
}

fn deliver(shop: &Shop, day: &str, rows: &str) {
    std::fs::rename(
        shop.write("in/part", format!("region,amount\n{rows}")),
        shop.path(&format!("in/{day}.csv")),
    )
    .unwrap();
}

#[test]
fn the_controller_waits_for_its_file_starts_jobs_and_reacts_to_a_failure() {
    let shop = Shop::new();
    let monday = controller(&shop, "monday");
    deliver(&shop, "monday", "north,2\nsouth,3\n");
    monday.finish().exits(0);
    assert_eq!(
        shop.number("sales.db", "SELECT CAST(amount AS INTEGER) FROM total WHERE day = 'monday'"),
        5
    );

    let tuesday = controller(&shop, "tuesday");
    deliver(&shop, "tuesday", "west,-1\n");
    tuesday.finish().exits(1);
    assert_eq!(shop.number("regions.db", "SELECT count(*) FROM region"), 3);
    assert_eq!(shop.record("sales").info["needs attention"], "totals");
    assert!(shop.ok("log sales").stdout.contains("a negative amount in west"));
}

#[test]
fn ending_the_controller_ends_the_jobs_that_it_started() {
    let shop = Shop::new();
    shop.ok("subsystem etl --max-runs 0");
    let running = controller(&shop, "monday");
    deliver(&shop, "monday", "north,2\n");
    shop.until("regions", State::Waiting);
    shop.ok("end sales");
    running.finish().exits(75);
    assert_eq!([shop.record("totals").state, shop.record("regions").state], [State::Stopped; 2]);
}

#[test]
fn the_mail_recipe_sends_only_bad_news() {
    let shop = Shop::new();
    let mail = shop.write("bin/mail", "#!/bin/sh\necho \"$@\" >> sent; cat >> sent");
    std::fs::set_permissions(mail, PermissionsExt::from_mode(0o755)).unwrap();
    let notify = format!("--notify 'PATH=bin:$PATH sh \"{RECIPES}/mail.sh\" ops@example.org'");
    shop.ok(&format!("exec --name good {notify} -- true"));
    assert!(!shop.path("sent").exists());
    shop.call(&format!("exec --name bad {notify} -- false")).exits(1);
    let sent = shop.read("sent");
    assert!(
        sent.starts_with("-s jobend: a run is failed ops@example.org\n{")
            && sent.contains("\"name\":\"bad\""),
        "{sent}"
    );
}

#[test]
fn the_downtime_report_sums_up_by_job_and_cause() {
    let shop = Shop::new();
    shop.ok("schedule add feed --cron @hourly --tz UTC --since 2020-01-01 -- true");
    shop.call("exec --name feed --key 2020-01-02T07:00Z -- false").exits(1);
    for engine in
        ["sqlite", "datafusion"].into_iter().take(1 + usize::from(cfg!(feature = "datafusion")))
    {
        let times = "--param from=2020-01-02T06:00 --param to=2020-01-02T10:00";
        let report = shop.ok(&format!(
            "run '{RECIPES}/downtime_report.sql' {times} --engine {engine} --format json"
        ));
        let report = serde_json::from_str(&report.stdout).unwrap();
        assert_eq!(column(&report, "cause"), ["never_launched", "failed"]);
        assert_eq!(column(&report, "slots"), ["3", "1"]);
        assert_eq!(column(&report, "last_due"), ["2020-01-02T09:00:00Z", "2020-01-02T07:00:00Z"]);
        assert_eq!(column(&report, "an_error"), ["null", "exit status: 1"]);
    }
}
