//! `jobend missed`: what should have run and did not.

use std::io::{IsTerminal, Write};
use std::ops::Range;

use jiff::tz::TimeZone;
use unicode_width::UnicodeWidthStr;

use super::listing::{Listing, local_time, padded};
use super::report::{COMPLETED, FAILED, Failure, printable, say};
use crate::registry::{Moment, Registry};
use crate::schedule::{Cause, Report, Slot, time};

const TIMELINE_CELLS: usize = 60;

/// Which slots to look at.
#[derive(clap::Args)]
pub(super) struct Window {
    /// Only this job
    name: Option<String>,
    /// From this time, or this long ago [default: since each schedule began]
    #[arg(long, visible_alias = "since", value_name = "TIME")]
    pub from: Option<String>,
    /// Up to, but not at, this time [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The zone of a time that has no offset [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
}

impl Window {
    pub fn report(&self, registry: &Registry) -> Result<Report, Failure> {
        let zone = self.tz.as_deref().map_or_else(|| Ok(TimeZone::system()), time::zone)?;
        let bound = |text: &Option<String>| {
            text.as_ref().map(|text| time::parse_moment(text, &zone)).transpose()
        };
        Ok(Report::new(registry, self.name.as_deref(), bound(&self.from)?, bound(&self.to)?)?)
    }
}

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    window: Window,
    /// Add the slots that ran or were ruled out; on a terminal, with a timeline for each job
    #[arg(long)]
    all: bool,
    /// Print an array of slots
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let mut report = args.window.report(&Registry::from_env()?)?;
    let name_width =
        report.names().map(|name| printable(name).width()).max().unwrap_or(0).max(3) + 2;
    let mut printer = Printer {
        out: Listing::new(),
        json: args.json,
        name_width,
        name: String::new(),
        lead: String::new(),
        started: false,
    };
    let drawn = args.all && !args.json && std::io::stdout().is_terminal();
    let mut timelines = drawn.then(|| Timelines { span: report.span(), jobs: Vec::new() });
    let mut missed = 0_u64;
    for slot in &mut report {
        let slot = slot?;
        missed += u64::from(slot.cause.is_missed());
        if args.all || slot.cause.is_missed() {
            printer.print(&slot);
        }
        if let Some(timelines) = &mut timelines {
            timelines.add(&slot);
        }
        if printer.out.is_closed() && missed > 0 {
            break;
        }
    }
    let Printer { mut out, started, .. } = printer;
    if args.json {
        out.write(|out| out.write_all(if started { b"\n]\n" } else { b"[]\n" }));
    }
    if let Some(timelines) = timelines.filter(|_| started) {
        timelines.draw(&mut out, name_width);
    }
    let code = out.finish(if missed > 0 { FAILED } else { COMPLETED })?;
    for (name, horizon) in &report.forgotten {
        say(format!(
            "the history of {name:?} before {} is pruned, so those slots are left out",
            local_time(*horizon)
        ));
    }
    if !args.json {
        say(format!("missed: {missed}"));
    }
    Ok(code)
}

/// Prints slots as they come, since a report may have millions.
struct Printer {
    out: Listing,
    json: bool,
    name_width: usize,
    /// The job in hand, and how its lines begin.
    name: String,
    lead: String,
    started: bool,
}

impl Printer {
    fn print(&mut self, slot: &Slot) {
        let Self { out, json, name_width, name, lead, started } = self;
        if *name != slot.version.name {
            name.clone_from(&slot.version.name);
            *lead = if *json {
                serde_json::Value::from(name.as_str()).to_string()
            } else {
                padded(&printable(name), *name_width)
            };
        }
        let first = !std::mem::replace(started, true);
        if first && !*json {
            out.line(format!("{}{:27}{:22}CAUSE", padded("JOB", *name_width), "DUE", "UTC"));
        }
        let (utc, local, cause) = (slot.due.at.timestamp(), slot.due.local(), slot.cause.as_str());
        out.write(|out| match (*json, slot.run) {
            (false, None) => writeln!(out, "{lead}{local}  {utc}  {cause}"),
            (false, Some(run)) => writeln!(out, "{lead}{local}  {utc}  {cause} (run {run})"),
            (true, run) => {
                out.write_all(if first { b"[\n" } else { b",\n" })?;
                write!(out, r#"{{"name":{lead},"due":"{utc}","due_local":"{local}","cause":"{cause}","run":"#)?;
                serde_json::to_writer(&mut *out, &run)?;
                out.write_all(b"}")
            }
        });
    }
}

/// A row of cells for each job. A cell shows the worst that happened in its time.
struct Timelines {
    span: Range<Moment>,
    jobs: Vec<(String, [usize; TIMELINE_CELLS])>,
}

const MARKS: [char; 5] = [' ', '·', '█', '▒', '✗'];

impl Timelines {
    fn add(&mut self, slot: &Slot) {
        if self.jobs.last().is_none_or(|(name, _)| *name != slot.version.name) {
            self.jobs.push((slot.version.name.clone(), [0; TIMELINE_CELLS]));
        }
        let share = slot
            .due
            .at
            .since(self.span.start)
            .div_duration_f64(self.span.end.since(self.span.start));
        let mark = match slot.cause {
            Cause::RuledOut => 1,
            Cause::Ran => 2,
            Cause::Running | Cause::Pending => 3,
            _ => 4,
        };
        if let Some((_, cells)) = self.jobs.last_mut() {
            let cell =
                &mut cells[((share * TIMELINE_CELLS as f64) as usize).min(TIMELINE_CELLS - 1)];
            *cell = mark.max(*cell);
        }
    }

    fn draw(&self, out: &mut Listing, name_width: usize) {
        let (margin, half) = (" ".repeat(name_width), TIMELINE_CELLS / 2 + 1);
        out.line("");
        out.line(format!(
            "{margin}{:half$}{:>half$}",
            local_time(self.span.start),
            local_time(self.span.end)
        ));
        for (name, cells) in &self.jobs {
            out.line(format!(
                "{}|{}|",
                padded(&printable(name), name_width),
                String::from_iter(cells.map(|mark| MARKS[mark]))
            ));
        }
        out.line(format!("{margin}█ ran   ✗ missed   · ruled out   ▒ running or pending"));
    }
}
