//! `--notify`: a shell command that gets the run's record. It cannot change how the run ends.

use std::io::{self, Seek, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::json;

use super::report::say;
use crate::end::Job;
use crate::registry::{Ending, Launch, Registry, State, Which};

const PATIENCE: Duration = Duration::from_secs(30);
/// The run's own exit code must get out before the deadline's 75 does.
const BEFORE_DEADLINE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Notifier {
    command: Option<String>,
    name: String,
    key: Option<String>,
    run: Option<(Registry, i64)>,
}

impl Notifier {
    pub fn new(command: Option<String>, launch: &Launch, run: Option<(Registry, i64)>) -> Self {
        Self { command, name: launch.name.clone(), key: launch.key.clone(), run }
    }

    /// Tells of an ending, or with `None` of a suspension, and waits a while for the command.
    pub fn send(&self, ending: Option<&Ending>, job: &Job) {
        let Some(mut child) = self.start(ending) else { return };
        let start = Instant::now();
        while start.elapsed() < PATIENCE
            && job.end().is_none_or(|end| end.time_left() > BEFORE_DEADLINE)
        {
            match child.try_wait() {
                Ok(None) => std::thread::sleep(Duration::from_millis(5)),
                Ok(Some(status)) if !status.success() => {
                    return say(format!("the --notify command failed ({status})"));
                }
                _ => return,
            }
        }
        say("the --notify command is still running, and is left to finish");
    }

    pub fn start(&self, ending: Option<&Ending>) -> Option<Child> {
        let command = self.command.as_ref()?;
        let state = ending.map_or(State::Suspended, |ending| ending.state);
        let start = || {
            // Unlike a pipe, a file cannot block us, and it outlives us.
            let mut input = tempfile::tempfile()?;
            writeln!(input, "{}", self.record(state, ending))?;
            input.rewind()?;
            Command::new("sh")
                .args(["-c", command])
                .env("JOBEND_RUN_STATE", state.as_str())
                .env_remove("NOTIFY_SOCKET")
                .stdin(input)
                .stdout(io::stderr())
                .spawn()
        };
        start().inspect_err(|error| say(format!("cannot run the --notify command: {error}"))).ok()
    }

    /// What the registry has, or the essentials if it has not kept up.
    fn record(&self, state: State, ending: Option<&Ending>) -> serde_json::Value {
        let stored =
            self.run.as_ref().and_then(|(registry, run)| registry.run(&Which::Run(*run)).ok());
        stored.filter(|run| run.state == state).and_then(|run| serde_json::to_value(run).ok()).unwrap_or_else(|| {
            json!({
                "name": self.name,
                "run": self.run.as_ref().map(|(_, run)| run),
                "key": self.key,
                "state": state,
                "exit_code": ending.map(|ending| ending.exit_code),
                "sqlstate": ending.and_then(|ending| ending.sqlstate).map(|state| state.to_string()),
                "message": ending.and_then(|ending| ending.message.as_ref()),
            })
        })
    }
}
