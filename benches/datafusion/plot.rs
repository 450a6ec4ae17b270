//! Draws every stop as a dot on a logarithmic scale, and each median as a bar.

use std::fmt::Write;

use crate::report::{Trial, load, quantile};
use crate::stop::{CAP, Engine};
use crate::{Options, Result, queries};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/stop-latency.svg");
/// The colours stay apart for colour-blind readers.
const SERIES: [(Engine, &str, &str); 6] = [
    (Engine::Jobend, "DataFusion with jobend", "#0072b2"),
    (Engine::Duckdb, "DuckDB", "#e69f00"),
    (Engine::Stock, "stock DataFusion", "#777777"),
    (Engine::SqliteJobend, "SQLite with jobend", "#009e73"),
    (Engine::Postgres, "PostgreSQL", "#cc79a7"),
    (Engine::SqliteStock, "stock SQLite", "#000000"),
];
const LABELS: f64 = 120.0;
const PANEL: f64 = 360.0;
const GAP: f64 = 30.0;
const TOP: f64 = 84.0;
const LANE: f64 = 9.0;
const SHORTEST: f64 = 1e-5;

/// One query, with a lane for each engine that has run it.
struct Row {
    name: &'static str,
    top: f64,
    height: f64,
    lanes: Vec<(&'static str, Vec<Trial>)>,
}

pub fn draw(options: &Options) -> Result {
    let (mut rows, mut bottom) = (Vec::new(), TOP);
    for query in &queries::all()[..queries::COMPARED] {
        let lanes = SERIES.map(|(engine, _, colour)| (colour, load(options, query.name, engine)));
        let lanes: Vec<_> = lanes.into_iter().filter(|(_, trials)| !trials.is_empty()).collect();
        let height = LANE * lanes.len() as f64 + 4.0;
        rows.push(Row { name: query.name, top: bottom, height, lanes });
        bottom += height;
    }
    let width = LABELS + 2.0 * (PANEL + GAP);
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
        let (x, y) = (LABELS + 190.0 * (index % 3) as f64, 16 + 20 * (index / 3));
        writeln!(
            svg,
            r#"<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/><text x="{}" y="{}">{label}</text>"#,
            x + 10.0,
            y + 4
        )?;
    }
    for (index, Row { name, top, height, .. }) in rows.iter().enumerate() {
        if index % 2 == 0 {
            writeln!(
                svg,
                r##"<rect y="{top}" width="{width}" height="{height}" fill="#f3f3f3"/>"##
            )?;
        }
        writeln!(svg, r#"<text x="8" y="{}">{name}</text>"#, top + height / 2.0 + 4.0)?;
    }
    let panel = |title, left, measure| panel(&rows, bottom, title, left, measure);
    svg += &panel("From the request until the call returns", LABELS, |it| it.returned)?;
    svg += &panel("From the request until the CPUs are idle", LABELS + PANEL + GAP, |it| it.idle)?;
    let note = format!(
        "A dot is one stop and a bar is the median. At the right edge: still running after {CAP} s."
    );
    writeln!(svg, "<text x=\"{LABELS}\" y=\"{}\">{note}</text>\n</svg>", bottom + 38.0)?;
    Ok(std::fs::write(FILE, svg)?)
}

fn panel(
    rows: &[Row],
    bottom: f64,
    title: &str,
    left: f64,
    measure: fn(&Trial) -> f64,
) -> Result<String> {
    let x = |seconds: f64| {
        (left + PANEL * (seconds.clamp(SHORTEST, CAP) / SHORTEST).log(CAP / SHORTEST)).round()
    };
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
    for row in rows {
        for (lane, (colour, trials)) in row.lanes.iter().enumerate() {
            let times: Vec<f64> = trials.iter().map(measure).collect();
            let y = row.top + 6.5 + LANE * lane as f64;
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
