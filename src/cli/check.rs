//! `jobend check`: what is wrong with a script, or unsafe to stop or repeat. It runs nothing.

use std::io::Write;

use super::report::{COMPLETED, Failure, REFUSED, printable, say};
use super::script_args::ScriptArgs;
use crate::script::{self, Finding};

pub(super) fn execute(args: &ScriptArgs) -> Result<u8, Failure> {
    let script = args.load()?;
    let findings = script::check(&script, &args.trial_options()?)?;
    for finding in &findings {
        writeln!(std::io::stdout(), "{}", printable(&finding.to_string()))
            .map_err(Failure::failed)?;
    }
    let steps = script.steps.iter().filter(|step| step.is_work()).count();
    let errors = findings.iter().filter(|finding| Finding::is_error(finding)).count();
    say(format_args!(
        "steps: {steps}, errors: {errors}, other findings: {}",
        findings.len() - errors
    ));
    Ok(if errors == 0 { COMPLETED } else { REFUSED })
}
