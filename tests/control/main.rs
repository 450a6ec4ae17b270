//! Job control and missed runs, with real processes.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod calendars;
mod catch_up;
mod damage;
mod ending;
mod exec;
mod hosts;
mod limits;
mod missed;
mod outages;
mod recipes;
mod runs;
mod subsystems;
mod supervisors;

use jobend::registry::{Registry, RunRecord, State, Target, Which};
use serde_json::Value;
use support::process::{Finished, Running, Sandbox, wait_until};

/// One statement that never finishes.
const ENDLESS: &str =
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n;";
/// A job that uses no CPU until the file `go` appears or an end arrives.
const IDLE: &str = "SELECT wait_for_file('go');";

/// A sandbox, with commands written as in a shell.
struct Shop(Sandbox);

impl std::ops::Deref for Shop {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Shop {
    fn new() -> Self {
        let shop = Self(Sandbox::new());
        shop.write("endless.sql", ENDLESS);
        shop.write("idle.sql", IDLE);
        shop.write("quick.sql", "SELECT 1;");
        shop
    }

    /// A shell that finds `jobend` on its path.
    fn shell(&self, script: &str) -> std::process::Command {
        let folder = std::path::Path::new(env!("CARGO_BIN_EXE_jobend")).parent().unwrap();
        let mut command = self.command("sh");
        command
            .args(["-c", script])
            .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command.env("TZ", "UTC").env("USER", "ops");
        command
            .env_remove("SUDO_USER")
            .env_remove("NOTIFY_SOCKET")
            .env_remove("SLURM_JOB_END_TIME");
        command
    }

    /// Starts `jobend` with these arguments.
    fn spawn(&self, arguments: &str) -> Running {
        Running::spawn(&mut self.shell(&format!("exec jobend {arguments}")))
    }

    #[track_caller]
    fn call(&self, arguments: &str) -> Finished {
        self.spawn(arguments).finish()
    }

    #[track_caller]
    fn ok(&self, arguments: &str) -> Finished {
        self.call(arguments).exits(0)
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        let output = self.call(&format!("{arguments} --json"));
        serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:#?}"))
    }

    fn registry(&self) -> Registry {
        Registry::at(self.home())
    }

    #[track_caller]
    fn record(&self, name: &str) -> RunRecord {
        self.registry().run(&Which::Job(name.into())).unwrap()
    }

    #[track_caller]
    fn until(&self, name: &str, state: State) {
        let which = Which::Job(name.into());
        wait_until(&format!("{name} is {state}"), || {
            self.registry().run(&which).is_ok_and(|run| run.state == state)
        });
    }

    #[track_caller]
    fn until_file(&self, name: &str) {
        wait_until(&format!("{name} exists"), || self.path(name).exists());
    }

    /// Starts a job, and waits until it is in `state`.
    #[track_caller]
    fn launch(&self, name: &str, state: State, arguments: &str) -> Running {
        let (verb, rest) = arguments.split_once(' ').unwrap();
        let job = self.spawn(&format!("{verb} --name {name} {rest}"));
        self.until(name, state);
        job
    }

    fn database(&self, name: &str) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path(name)).unwrap()
    }

    #[track_caller]
    fn number(&self, database: &str, sql: &str) -> i64 {
        self.database(database).query_row(sql, [], |row| row.get(0)).unwrap()
    }

    /// The rows of a query, as `jobend run` prints them in CSV, without the header.
    #[track_caller]
    fn query(&self, sql: &str) -> Vec<String> {
        self.write("query.sql", sql);
        self.ok("run query.sql --format csv").stdout.lines().skip(1).map(Into::into).collect()
    }
}

/// A detached job is no child of the test, so a test that fails must still end it.
impl Drop for Shop {
    fn drop(&mut self) {
        for run in self.registry().active_runs().unwrap_or_default() {
            let _ = self.registry().end(&Target::Run(run.run), jobend::Mode::Immediate, None, None);
        }
    }
}

/// One field of each object in an array, as text.
fn column(array: &Value, field: &str) -> Vec<String> {
    let text =
        |item: &Value| item[field].as_str().map_or_else(|| item[field].to_string(), Into::into);
    array.as_array().unwrap().iter().map(text).collect()
}
