//! Keeps the trials of `stop`, which may run in pieces, and sums them up.

use std::fs;
use std::path::PathBuf;

use clap::ValueEnum;

use crate::queries::{self, COMPARED, TUNED};
use crate::stop::{CAP, Engine};
use crate::{Options, Result};

const HEADER: &str = "version 1: moment, returned, idle, in seconds\n";

/// `returned` and `idle` count from the request.
#[derive(Clone, Copy)]
pub struct Trial {
    pub moment: f64,
    pub returned: f64,
    pub idle: f64,
}

fn file(options: &Options, query: &str, engine: Engine) -> PathBuf {
    options.data().join(format!("stops/{query}.{}.txt", engine.name()))
}

pub fn save(options: &Options, query: &str, engine: Engine, trials: &[Trial]) -> Result {
    fs::create_dir_all(options.data().join("stops"))?;
    let lines = trials.iter().map(|it| format!("{} {} {}\n", it.moment, it.returned, it.idle));
    Ok(fs::write(file(options, query, engine), HEADER.to_owned() + &lines.collect::<String>())?)
}

pub fn load(options: &Options, query: &str, engine: Engine) -> Vec<Trial> {
    let text = fs::read_to_string(file(options, query, engine)).unwrap_or_default();
    let trial = |line: &str| {
        let mut numbers = line.split(' ').map_while(|number| number.parse().ok());
        Some(Trial { moment: numbers.next()?, returned: numbers.next()?, idle: numbers.next()? })
    };
    text.strip_prefix(HEADER).unwrap_or_default().lines().filter_map(trial).collect()
}

/// The nearest rank, and for the median of an even number, the mean of the middle two.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * fraction).ceil() as usize;
    match values.get(rank.max(1) - 1..) {
        Some([low, high, ..]) if fraction == 0.5 && values.len() == 2 * rank => (low + high) / 2.0,
        Some([value, ..]) => *value,
        _ => f64::NAN,
    }
}

fn millis(seconds: f64) -> String {
    match seconds * 1e3 {
        millis if millis.is_infinite() => format!(">{:.0}", CAP * 1e3),
        millis if millis < 1.0 => format!("{millis:.2}"),
        millis if millis < 10.0 => format!("{millis:.1}"),
        millis => format!("{millis:.0}"),
    }
}

fn quantiles(trials: &[Trial], measure: fn(&Trial) -> f64, fractions: &[f64]) -> String {
    let cell = |&fraction| millis(quantile(trials.iter().map(measure), fraction));
    if trials.is_empty() {
        String::new()
    } else {
        fractions.iter().map(cell).collect::<Vec<_>>().join(" / ")
    }
}

pub fn print(options: &Options) -> Result {
    let names: Vec<_> = queries::all().iter().map(|query| query.name).collect();
    let has_run =
        |&engine: &Engine| names.iter().any(|name| !load(options, name, engine).is_empty());
    let engines: Vec<Engine> = Engine::value_variants().iter().copied().filter(has_run).collect();

    println!("\nMilliseconds from the request, median / max, at scale {}\n", options.scale);
    let heads = engines.iter().map(|it| format!(" {0}: return | {0}: idle |", it.name()));
    println!("| query |{}\n|---|{}", heads.collect::<String>(), "---|---|".repeat(engines.len()));
    for name in names.iter().filter(|name| options.wants(name)) {
        let cells = engines.iter().map(|&engine| {
            let trials = load(options, name, engine);
            let cell = |measure| quantiles(&trials, measure, &[0.5, 1.0]);
            format!(" {} | {} |", cell(|it| it.returned), cell(|it| it.idle))
        });
        println!("| {name} |{}", cells.collect::<String>());
    }

    println!(
        "\n| queries | engine | stops | return: median / p95 / max | idle: geometric mean of medians | idle: max |"
    );
    println!("|---|---|---|---|---|---|");
    for (group, names) in [
        ("tuned on", &names[..TUNED]),
        ("held out", &names[TUNED..COMPARED]),
        ("all", &names[..COMPARED]),
    ] {
        for &engine in &engines {
            let wanted = names.iter().filter(|name| options.wants(name));
            let by_query: Vec<_> = wanted
                .map(|name| load(options, name, engine))
                .filter(|it| !it.is_empty())
                .collect();
            let medians: Vec<_> =
                by_query.iter().map(|it| quantile(it.iter().map(|it| it.idle), 0.5)).collect();
            let mean = (medians.iter().map(|it| it.min(CAP).ln()).sum::<f64>()
                / medians.len() as f64)
                .exp();
            let over = if medians.contains(&f64::INFINITY) { ">" } else { "" };
            let all = by_query.concat();
            if !all.is_empty() {
                let returned = quantiles(&all, |it| it.returned, &[0.5, 0.95, 1.0]);
                let (name, worst) = (engine.name(), quantiles(&all, |it| it.idle, &[1.0]));
                println!(
                    "| {group} | {name} | {} | {returned} | {over}{} | {worst} |",
                    all.len(),
                    millis(mean)
                );
            }
        }
    }
    Ok(())
}
