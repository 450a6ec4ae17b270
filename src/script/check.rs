//! `jobend check`.

use super::{Error, Finding, Options, Script};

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
    findings.sort_by_key(|finding| finding.place().map(|place| (place.file.clone(), place.line)));
    Ok(findings)
}
