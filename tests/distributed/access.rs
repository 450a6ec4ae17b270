//! Tokens and TLS.

use std::process::Command;

use datafusion::prelude::SessionContext;
use datafusion_distributed::grpc::DefaultChannelResolver;
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest};
use jobend::datafusion::distributed::{self, Access};
use jobend::{Job, SqlError, SqlState};

use crate::fleet::{Fleet, SPREAD_SMALL_FILES, TOKEN};
use crate::support::process::{Finished, Running};

const SHUFFLE: &str = "SELECT count(*) AS kinds FROM (SELECT n % 100 FROM t GROUP BY 1)";

fn finish(command: &mut Command) -> Finished {
    Running::spawn(command).finish()
}

#[test]
fn a_wrong_or_missing_token_is_refused_before_anything_runs() {
    let fleet = Fleet::new(1, &[]);
    let copy = || fleet.coordinator("job.sql", "COPY (SELECT 1) TO 'one.csv'");
    let wrong =
        finish(copy().env("JOBEND_TOKEN", "incorrect-horse")).exits(2).says("the token is wrong");
    assert!(!wrong.stderr.contains("horse"));
    finish(copy().env_remove("JOBEND_TOKEN")).exits(2).says("set JOBEND_TOKEN");
    finish(fleet.jobend(&["worker", "--listen", "127.0.0.1:0"]).env("JOBEND_TOKEN", ""))
        .exits(2)
        .says("set JOBEND_TOKEN");
    assert!(!fleet.sandbox.path("one.csv").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_needs_the_token() {
    let fleet = Fleet::new(2, &[]);
    let url = format!("http://{}", fleet.addresses()[0]).parse().unwrap();
    let mut stock =
        DefaultChannelResolver::default().get_worker_client_for_url(&url).await.unwrap();
    let refusal = stock.get_worker_info(GetWorkerInfoRequest {}).await.err().unwrap();
    assert!(refusal.to_string().contains("the token is wrong"));

    let ctx = SessionContext::new();
    distributed::attach(&ctx, &Job::new(), &fleet.addresses(), Access::new("other").unwrap())
        .unwrap();
    ctx.sql(SPREAD_SMALL_FILES).await.unwrap();
    ctx.register_csv("t", fleet.sandbox.path("in").to_string_lossy(), Default::default())
        .await
        .unwrap();
    let refusal = ctx.sql(SHUFFLE).await.unwrap().collect().await.unwrap_err();
    assert_eq!(SqlError::of(&refusal).unwrap().state, SqlState::REJECTED);
}

#[test]
fn the_token_is_in_no_message_and_no_file() {
    let fleet = Fleet::new(2, &[]);
    let failed = fleet
        .start(&format!("COPY ({SHUFFLE}) TO 'out/one.csv'; SELECT nothing"))
        .finish()
        .exits(1);
    assert!(!(failed.stdout + &failed.stderr + &fleet.workers[0].process.stderr()).contains(TOKEN));
    let search = Command::new("grep")
        .args(["-r", TOKEN])
        .arg(fleet.sandbox.dir())
        .arg(fleet.sandbox.home())
        .status();
    assert_eq!(search.unwrap().code(), Some(1));
}

#[test]
#[ignore = "needs the openssl command"]
fn workers_and_coordinator_talk_over_tls_and_check_certificates() {
    let mut fleet = Fleet::new(0, &[]);
    let new = "req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    for rest in [
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=other -keyout other.key -out other.pem",
        "-subj /CN=worker -keyout worker.key -out worker.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        finish(fleet.sandbox.command("openssl").args(new.split(' ').chain(rest.split(' '))))
            .exits(0);
    }
    let tls = |key| ["--tls-cert", "worker.pem", "--tls-key", key, "--tls-ca", "ca.pem"];
    (0..2).for_each(|_| fleet.add_worker(&tls("worker.key")));
    let run = |args: &[&str]| finish(fleet.coordinator("job.sql", SHUFFLE).args(args));
    run(&["--tls-ca", "ca.pem"]).exits(0).prints("kinds\n100\n");
    run(&["--tls-ca", "other.pem"]).exits(1).says("certificate").prints("");
    run(&["--tls-ca", "job.sql"]).exits(2).says("not in PEM form");
    run(&["--tls-ca", "ca.key"]).exits(2).says("holds no certificate");
    run(&[]).exits(1).prints("");
    let worker = |key| finish(fleet.jobend(&["worker", "--listen", "127.0.0.1:0"]).args(tls(key)));
    worker("other.key").exits(2).says("cannot use the certificate and key");
}
