//! Draws every stop as a dot on a logarithmic scale, and each median as a bar.

use std::fmt::Write;

use crate::report::{Trial, load, quantile};
use crate::stop::{CAP, Engine};
use crate::{Options, Result, queries};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/datafusion-stop.svg");
/// The colours stay apart for colour-blind readers.
const SERIES: [(Engine, &str, &str); 3] = [
    (Engine::Jobend, "DataFusion with jobend", "#0072b2"),
    (Engine::Duckdb, "DuckDB", "#e69f00"),
    (Engine::Stock, "stock DataFusion", "#777777"),
];
const LABELS: f64 = 120.0;
const PANEL: f64 = 360.0;
const GAP: f64 = 30.0;
const TOP: f64 = 64.0;
const ROW: f64 = 30.0;
const SHORTEST: f64 = 2e-5;

pub fn draw(options: &Options) -> Result {
    let names: Vec<_> =
        queries::all()[..queries::COMPARED].iter().map(|query| query.name).collect();
    let (width, bottom) = (LABELS + 2.0 * (PANEL + GAP), TOP + ROW * names.len() as f64);
    let mut svg = String::new();
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {}" font-family="sans-serif" font-size="12" fill="#222">
<title>Time to stop a query at TPC-H scale {}</title>
<rect width="100%" height="100%" fill="#fff"/>"##,
        bottom + 46.0,
        options.scale
    )?;
    for (index, (_, label, colour)) in SERIES.iter().enumerate() {
        let x = LABELS + 190.0 * index as f64;
        writeln!(
            svg,
            r#"<circle cx="{x}" cy="16" r="5" fill="{colour}"/><text x="{}" y="20">{label}</text>"#,
            x + 10.0
        )?;
    }
    for (row, name) in names.iter().enumerate() {
        let y = TOP + ROW * row as f64;
        if row % 2 == 0 {
            writeln!(svg, r##"<rect y="{y}" width="{width}" height="{ROW}" fill="#f3f3f3"/>"##)?;
        }
        writeln!(svg, r#"<text x="8" y="{}">{name}</text>"#, y + 19.0)?;
    }
    let panel = |title, left, measure| panel(options, &names, title, left, measure);
    svg += &panel("From the request until the call returns", LABELS, |it| it.returned)?;
    svg += &panel("From the request until the CPUs are idle", LABELS + PANEL + GAP, |it| it.idle)?;
    let note = format!(
        "A dot is one stop and a bar is the median. At the right edge: still running after {CAP} s."
    );
    writeln!(svg, "<text x=\"{LABELS}\" y=\"{}\">{note}</text>\n</svg>", bottom + 38.0)?;
    Ok(std::fs::write(FILE, svg)?)
}

fn panel(
    options: &Options,
    names: &[&str],
    title: &str,
    left: f64,
    measure: fn(&Trial) -> f64,
) -> Result<String> {
    let x = |seconds: f64| {
        (left + PANEL * (seconds.clamp(SHORTEST, CAP) / SHORTEST).log(CAP / SHORTEST)).round()
    };
    let bottom = TOP + ROW * names.len() as f64;
    let mut svg =
        format!("<text x=\"{left}\" y=\"{}\" font-weight=\"bold\">{title}</text>\n", TOP - 12.0);
    for (seconds, label) in
        [(1e-4, "0.1 ms"), (1e-3, "1 ms"), (1e-2, "10 ms"), (0.1, "100 ms"), (1.0, "1 s")]
    {
        let (x, y) = (x(seconds), bottom + 16.0);
        writeln!(
            svg,
            r##"<path d="M{x} {TOP}V{bottom}" stroke="#ccc"/><text x="{x}" y="{y}" text-anchor="middle">{label}</text>"##
        )?;
    }
    for (row, name) in names.iter().enumerate() {
        for (lane, (engine, _, colour)) in SERIES.iter().enumerate() {
            let times: Vec<f64> = load(options, name, *engine).iter().map(measure).collect();
            if times.is_empty() {
                continue;
            }
            let y = TOP + ROW * row as f64 + 6.0 + 9.0 * lane as f64;
            write!(svg, r#"<g fill="{colour}" fill-opacity=".45">"#)?;
            times
                .iter()
                .try_for_each(|&it| write!(svg, r#"<circle cx="{}" cy="{y}" r="2.5"/>"#, x(it)))?;
            let median = x(quantile(times, 0.5));
            writeln!(
                svg,
                r#"<path d="M{median} {}v10" stroke="{colour}" stroke-width="3"/></g>"#,
                y - 5.0
            )?;
        }
    }
    Ok(svg)
}
