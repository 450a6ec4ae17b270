//! A DataFusion script in a sandbox, run by the real command.

use std::ops::Deref;

use crate::files;
use crate::support::process::{Finished, Running, Sandbox, Signal};

/// Where [`Script::pause`] holds the script. A step that is not done may be edited.
const PAUSE: &str = "/* pause */";

pub struct Script {
    sandbox: Sandbox,
    pub text: String,
}

impl Deref for Script {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Script {
    pub fn new(text: &str) -> Self {
        let sandbox = Sandbox::new();
        std::fs::create_dir(sandbox.path("tmp")).unwrap();
        Self { sandbox, text: text.into() }
    }

    pub fn command(&self, args: &[&str]) -> std::process::Command {
        let mut command =
            self.jobend(&["run", "job.sql", "--engine", "datafusion", "--format", "csv"]);
        command.args(args).env("TMPDIR", self.path("tmp"));
        command
    }

    pub fn start(&self, args: &[&str]) -> Running {
        self.write("job.sql", &self.text);
        Running::spawn(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.start(args).finish()
    }

    /// Runs up to the pause, and stays there.
    #[track_caller]
    pub fn pause(&self, args: &[&str]) -> Running {
        assert!(self.text.contains(PAUSE));
        self.write(
            "job.sql",
            self.text.replace(PAUSE, "SELECT 'pau' || 'sed' AS now; SELECT job_sleep(1000);"),
        );
        let mut run = Running::spawn(&mut self.command(args));
        run.wait_for("paused");
        run
    }

    /// Runs up to the pause, and is stopped there by SIGTERM.
    #[track_caller]
    pub fn stop(&self, args: &[&str]) -> Finished {
        let mut run = self.pause(args);
        run.signal(Signal::TERM);
        run.finish().exits(75)
    }

    /// The sorted rows of an output, as stock DataFusion reads them; none if it is missing.
    pub fn rows(&self, path: &str, format: &str) -> Vec<String> {
        if !self.path(path).exists() {
            return Vec::new();
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let mut rows = runtime.block_on(files::read(&self.path(path), format, "SELECT * FROM t"));
        rows.sort();
        rows
    }

    #[track_caller]
    pub fn assert_no_litter(&self) {
        let litter = files::litter(self.dir());
        assert!(litter.is_empty(), "{litter:#?}");
    }
}
