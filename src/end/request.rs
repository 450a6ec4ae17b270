//! What is asked of a job, and the end that those requests add up to.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use super::{SqlError, SqlState, duration, signals};

/// A quiesce leaves this long, or half its delay if that is less, for a controlled end.
const CONTROLLED_TAIL: Duration = Duration::from_secs(5);

/// How strictly a job is asked to end. Stricter modes compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "distributed", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "distributed", serde(rename_all = "snake_case"))]
#[repr(u8)]
pub enum Mode {
    /// The work in hand finishes, and new work is refused.
    Quiesce = 1,
    /// The work in hand stops with `38E00`, and clean-up may run until the deadline.
    #[default]
    Controlled = 2,
    /// Everything stops, clean-up too.
    Immediate = 3,
}

impl Mode {
    /// The name that SQL and the command line use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Quiesce => "quiesce",
            Self::Controlled => "controlled",
            Self::Immediate => "immediate",
        }
    }

    #[inline]
    pub(super) fn from_level(level: u8) -> Option<Self> {
        match level {
            0 => None,
            1 => Some(Self::Quiesce),
            2 => Some(Self::Controlled),
            _ => Some(Self::Immediate),
        }
    }
}

impl FromStr for Mode {
    type Err = SqlError;

    fn from_str(text: &str) -> Result<Self, SqlError> {
        [Self::Quiesce, Self::Controlled, Self::Immediate]
            .into_iter()
            .find(|mode| mode.as_str().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                SqlError::invalid(format!(
                    "'{}' is not a mode: use quiesce, controlled or immediate",
                    text.escape_debug()
                ))
            })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Where a request came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "distributed", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "distributed", serde(rename_all = "snake_case"))]
pub enum Reason {
    /// The signal with this number.
    Signal(i32),
    /// `jobend end NAME`.
    Operator,
    /// `jobend end --subsystem`.
    Subsystem,
    /// `jobend end --all`.
    System,
    /// The job's time limit.
    TimeLimit,
    /// The job's limit on rows.
    RowLimit,
    /// The job's limit on warnings.
    WarningLimit,
    /// `end_job()` or the Rust API.
    Program,
}

impl Reason {
    /// The name that `job_end_reason()` gives.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Signal(_) => "signal",
            Self::Operator => "operator",
            Self::Subsystem => "subsystem",
            Self::System => "system",
            Self::TimeLimit => "time_limit",
            Self::RowLimit => "row_limit",
            Self::WarningLimit => "warning_limit",
            Self::Program => "program",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal(signal) => f.pad(&signals::name(*signal)),
            other => f.pad(&other.as_str().replace('_', " ")),
        }
    }
}

/// A request that a job end. The default is a controlled end by the program, with the job's grace.
#[derive(Clone, Debug)]
pub struct Request {
    /// How strictly.
    pub mode: Mode,
    /// Who asks.
    pub reason: Reason,
    /// The time until the deadline; `None` takes the job's grace.
    pub delay: Option<Duration>,
    /// Why, in the asker's words.
    pub note: Option<String>,
}

impl Default for Request {
    fn default() -> Self {
        Self { mode: Mode::Controlled, reason: Reason::Program, delay: None, note: None }
    }
}

impl From<Mode> for Request {
    fn from(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }
}

impl From<Reason> for Request {
    fn from(reason: Reason) -> Self {
        Self { reason, ..Self::default() }
    }
}

/// A pending end: the strictest mode and the earliest deadline asked for so far.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    /// The mode in force.
    pub mode: Mode,
    /// The source of the last request that tightened it.
    pub reason: Reason,
    /// That request's note.
    pub note: Option<String>,
    /// When the end becomes immediate.
    pub deadline: Instant,
    controlled_at: Instant,
}

impl End {
    pub(super) fn new(request: Request, grace: Duration, now: Instant) -> Self {
        let delay = match request.mode {
            Mode::Immediate => Duration::ZERO,
            _ => request.delay.unwrap_or(grace).min(duration::LONGEST),
        };
        let mut end = Self {
            mode: request.mode,
            reason: request.reason,
            note: request.note,
            deadline: now + delay,
            controlled_at: now + (delay - CONTROLLED_TAIL.min(delay / 2)),
        };
        end.advance(now);
        end
    }

    /// Takes what is stricter in `other`, and says whether there was any.
    pub(super) fn tighten(&mut self, other: Self) -> bool {
        let sooner = other.deadline < self.deadline && self.mode < Mode::Immediate;
        let tighter = other.mode > self.mode || sooner;
        if tighter {
            *self = Self {
                mode: self.mode.max(other.mode),
                deadline: self.deadline.min(other.deadline),
                controlled_at: self.controlled_at.min(other.controlled_at),
                ..other
            };
        }
        tighter
    }

    /// Moves on to the mode that is due at `now`.
    pub(super) fn advance(&mut self, now: Instant) {
        if now >= self.deadline {
            self.mode = Mode::Immediate;
        } else if now >= self.controlled_at {
            self.mode = self.mode.max(Mode::Controlled);
        }
    }

    pub(super) fn next_advance(&self) -> Option<Instant> {
        match self.mode {
            Mode::Quiesce => Some(self.controlled_at),
            Mode::Controlled => Some(self.deadline),
            Mode::Immediate => None,
        }
    }

    /// The time until the deadline; zero once it has passed.
    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// The `38E00` error with which this end stops work.
    pub fn error(&self) -> SqlError {
        let Self { mode, reason, .. } = self;
        let note = self.note.as_ref().map_or_default(|note| format!(": {note}"));
        SqlError::new(SqlState::JOB_ENDED, format!("{mode} end requested ({reason}{note})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(mode: Mode, reason: Reason, seconds: u64, now: Instant) -> End {
        End::new(Request { mode, reason, ..Request::default() }, Duration::from_secs(seconds), now)
    }

    #[test]
    fn requests_only_tighten() {
        let now = Instant::now();
        let mut pending = end(Mode::Quiesce, Reason::Subsystem, 60, now);
        assert!(!pending.tighten(end(Mode::Quiesce, Reason::Operator, 60, now)));
        assert_eq!(pending.reason, Reason::Subsystem);

        assert!(pending.tighten(end(Mode::Controlled, Reason::Operator, 600, now)));
        assert_eq!((pending.mode, (pending.deadline - now).as_secs()), (Mode::Controlled, 60));

        assert!(pending.tighten(end(Mode::Quiesce, Reason::System, 10, now)));
        assert_eq!((pending.mode, (pending.deadline - now).as_secs()), (Mode::Controlled, 10));
    }

    #[test]
    fn a_quiesce_leaves_five_seconds_or_half_its_delay() {
        let now = Instant::now();
        for (delay, controlled_after) in [(60, 55), (4, 2)] {
            let mut pending = end(Mode::Quiesce, Reason::Program, delay, now);
            let due = now + Duration::from_secs(controlled_after);
            pending.advance(due - Duration::from_millis(1));
            assert_eq!((pending.mode, pending.next_advance()), (Mode::Quiesce, Some(due)));
            pending.advance(due);
            assert_eq!(pending.mode, Mode::Controlled);
            pending.advance(now + Duration::from_secs(delay));
            assert_eq!((pending.mode, pending.next_advance()), (Mode::Immediate, None));
        }
    }

    #[test]
    fn the_error_names_the_signal() {
        let pending = end(Mode::Controlled, Reason::Signal(libc::SIGTERM), 25, Instant::now());
        assert_eq!(
            pending.error().to_string(),
            "SQLSTATE 38E00: controlled end requested (SIGTERM)"
        );
    }
}
