//! The settings behind `job_config()` and the `JOBEND_*` variables, to and from text.

use std::str::FromStr;
use std::time::Duration;

use super::{Mode, SqlError, duration, signals};

/// Inside the 30 s that Kubernetes allows by default.
const DEFAULT_GRACE: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
    Guard,
    Grace,
    Signals,
    SignalMode,
    TimeLimit,
}

const KEYS: [(&str, Setting); 5] = [
    ("guard", Setting::Guard),
    ("grace", Setting::Grace),
    ("signals", Setting::Signals),
    ("signal_mode", Setting::SignalMode),
    ("time_limit", Setting::TimeLimit),
];

impl FromStr for Setting {
    type Err = SqlError;

    fn from_str(key: &str) -> Result<Self, SqlError> {
        let found = KEYS.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map(|(_, setting)| *setting).ok_or_else(|| {
            let keys = KEYS.map(|(name, _)| name).join(", ");
            SqlError::invalid(format!("'{}' is not a setting: use {keys}", key.escape_debug()))
        })
    }
}

impl Setting {
    pub(crate) fn parse_switch(text: &str) -> Result<bool, SqlError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" | "1" => Ok(true),
            "off" | "false" | "no" | "0" => Ok(false),
            _ => Err(SqlError::invalid(format!("'{}' is neither on nor off", text.escape_debug()))),
        }
    }

    pub(crate) fn show_switch(on: bool) -> &'static str {
        if on { "on" } else { "off" }
    }
}

#[derive(Clone)]
pub(super) struct Settings {
    pub guard: bool,
    pub grace: Duration,
    pub signals: Vec<i32>,
    pub signal_mode: Mode,
    pub time_limit: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            guard: true,
            grace: DEFAULT_GRACE,
            signals: vec![libc::SIGTERM],
            signal_mode: Mode::Controlled,
            time_limit: None,
        }
    }
}

impl Settings {
    pub fn from_environment() -> Result<Self, SqlError> {
        let mut settings = Self::default();
        for (key, setting) in KEYS {
            let name = format!("JOBEND_{}", key.to_ascii_uppercase());
            if let Some(value) = variable(&name) {
                let named =
                    |error: SqlError| SqlError::invalid(format!("{name}: {}", error.message));
                settings.set(setting, &value).map_err(named)?;
            }
        }
        Ok(settings)
    }

    pub fn set(&mut self, setting: Setting, value: &str) -> Result<(), SqlError> {
        let off = ["off", "none"].iter().any(|word| word.eq_ignore_ascii_case(value.trim()));
        match setting {
            Setting::Guard => self.guard = Setting::parse_switch(value)?,
            Setting::Grace => self.grace = duration::parse(value)?,
            Setting::Signals if off => self.signals.clear(),
            Setting::Signals => {
                self.signals = value.split(',').map(signals::parse).collect::<Result<_, _>>()?;
            }
            Setting::SignalMode => self.signal_mode = value.parse()?,
            Setting::TimeLimit if off => self.time_limit = None,
            Setting::TimeLimit => self.time_limit = Some(duration::parse(value)?),
        }
        Ok(())
    }

    pub fn get(&self, setting: Setting) -> String {
        match setting {
            Setting::Guard => Setting::show_switch(self.guard).into(),
            Setting::Grace => duration::format(self.grace),
            Setting::Signals if self.signals.is_empty() => "off".into(),
            Setting::Signals => self
                .signals
                .iter()
                .map(|&signal| signals::name(signal))
                .collect::<Vec<_>>()
                .join(","),
            Setting::SignalMode => self.signal_mode.to_string(),
            Setting::TimeLimit => self.time_limit.map_or("off".into(), duration::format),
        }
    }
}

/// An empty variable counts as unset, which is how templated manifests leave one out.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}
