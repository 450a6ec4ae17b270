//! How a job is set up: its settings, the signals that it listens for, and whose process it is in.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Job, State};
use crate::end::exit::Owner;
use crate::end::settings::{self, Setting, Settings};
use crate::end::{Reason, SqlError, duration, reclaim, signals};

impl Job {
    /// Makes SIGTERM, or the signals set under `signals`, end this job.
    ///
    /// The process then outlives the signal. A handler that it had before still runs.
    pub fn listen(&self) -> Result<(), SqlError> {
        let Settings { signals, signal_mode, .. } = self.state().settings.clone();
        signals::listen(self, signals, signal_mode)?;
        let mut state = self.state();
        let is_first = !std::mem::replace(&mut state.listening, true);
        let owner = state.owner;
        drop(state);
        if is_first && owner != Owner::Command {
            reclaim::start(owner == Owner::Host);
        }
        self.0.listens_when_asked.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Makes the process exit with 75 at the deadline of any end that is requested from now on.
    pub fn exit_at_deadline(&self) {
        self.state().owner = Owner::Command;
    }

    /// Makes this the job of a program that has loaded jobend as an extension.
    ///
    /// Such a job listens once SQL asks about ends, and exits at the deadline where the host would
    /// otherwise ignore an operator or outlive a fatal signal.
    pub(crate) fn adopt_host(&self) -> Result<(), SqlError> {
        let mut state = self.state();
        if state.owner != Owner::Program {
            return Ok(());
        }
        state.owner = Owner::Host;
        self.0.listens_when_asked.store(!state.listening, Ordering::Relaxed);
        drop(state);
        let handles_ends = ["JOBEND_GRACE", "JOBEND_JOB"].into_iter().find_map(settings::variable);
        handles_ends.map_or(Ok(()), |_| self.listen())
    }

    /// Reads a setting, as `job_config(key)` does.
    pub fn config(&self, key: &str) -> Result<String, SqlError> {
        Ok(self.state().settings.get(key.parse()?))
    }

    /// Changes `grace`, `signals`, `signal_mode`, `time_limit` (counted from now), or the `guard`
    /// of connections yet to be attached.
    pub fn set_config(&self, key: &str, value: &str) -> Result<(), SqlError> {
        let setting = key.parse()?;
        let mut state = self.state();
        state.settings.set(setting, value)?;
        match setting {
            Setting::TimeLimit => self.start_time_limit(&mut state),
            Setting::Signals | Setting::SignalMode if state.listening => {
                drop(state);
                return self.listen();
            }
            _ => {}
        }
        Ok(())
    }

    /// Sets the delay of signals, limits and requests that name none.
    pub fn set_grace(&self, grace: Duration) {
        self.state().settings.grace = grace;
    }

    /// Requests a controlled end `limit` from now, in place of any earlier limit.
    pub fn set_time_limit(&self, limit: Option<Duration>) {
        let mut state = self.state();
        state.settings.time_limit = limit;
        self.start_time_limit(&mut state);
    }

    pub(crate) fn guards_by_default(&self) -> bool {
        self.state().settings.guard
    }

    pub(super) fn start_time_limit(&self, state: &mut State) {
        state.time_limit = state.settings.time_limit.map(|limit| {
            self.at(Instant::now() + limit.min(duration::LONGEST), |job| {
                job.request_end(Reason::TimeLimit);
            })
        });
    }
}
