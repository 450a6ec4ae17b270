//! What `jobend check` has to say of a script.

use std::fmt::{self, Display};

use super::{Error, Options, Place, Script};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    /// The script would be refused, or would fail.
    Error,
    Warning,
    Note,
}

pub(crate) struct Finding {
    level: Level,
    detail: Error,
}

impl Finding {
    pub(super) fn error(detail: Error) -> Self {
        Self { level: Level::Error, detail }
    }

    /// A fault that an earlier `.shell` or `.load` may well have mended.
    pub(super) fn doubt(detail: Error) -> Self {
        Self { level: Level::Warning, detail }
    }

    pub(super) fn warning(place: &Place, message: String) -> Self {
        Self::doubt(Error::failed(message).at(place))
    }

    fn note(place: &Place, message: &str) -> Self {
        Self { level: Level::Note, detail: Error::failed(message).at(place) }
    }

    pub fn is_error(&self) -> bool {
        self.level == Level::Error
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Error => "error",
            Level::Warning => "warning",
            Level::Note => "note",
        };
        self.detail.place.iter().try_for_each(|place| write!(f, "{place}: "))?;
        write!(f, "{level}: {}", Error { place: None, ..self.detail.clone() })
    }
}

/// Validates a script, and runs nothing.
pub(crate) fn check(script: &Script, options: &Options) -> Result<Vec<Finding>, Error> {
    let mut findings: Vec<Finding> =
        script.missing_params(&options.params).map(Finding::error).collect();
    findings.extend(script.engine().inspect(script, options)?);
    let named = script
        .steps
        .iter()
        .find(|step| step.name.is_some() && step.statements > 1 && !script.single_transaction);
    let chunked = script.steps.iter().find(|step| step.chunk.is_some());
    let elsewhere = [
        (named, "another host ignores step lines, and commits each of these statements by itself"),
        (chunked, "another host ignores chunk lines, and fails at job_chunk_first()"),
        (
            script.on_end.as_ref().map(|(step, _)| step),
            "another host ignores `on end`, and runs this every time",
        ),
    ];
    findings.extend(
        elsewhere
            .into_iter()
            .filter_map(|(step, message)| Some(Finding::note(&step?.place, message))),
    );
    findings.sort_by_key(|finding| {
        finding.detail.place.as_ref().map(|place| (place.file.clone(), place.line))
    });
    Ok(findings)
}
