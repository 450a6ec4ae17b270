//! Days as people type them, on the command line and in holiday files.

use std::io::Read;
use std::path::Path;

use jiff::civil::Date;

use super::report::say;

pub(super) const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// What exports put after a date. Any other time may be of another day, in another zone.
const TIME_OF_DAY: &str = "T00:00";
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_LINE: usize = 10_000;
const MOST_HEADINGS: usize = 100;
/// Every day of two centuries. Each report and each `--key scheduled` reads them all.
const MOST_RANGES: usize = 100_000;
/// Words that make a range or a list of the dates on either side.
const LINKS: [&str; 13] =
    ["-", "–", "—", "..", "/", "+", "&", "and", "to", "till", "until", "through", "bis"];

type Range = (Date, Date);

/// Reads `mon` or `fri-mon`. Monday is 1.
pub(super) fn weekdays(text: &str) -> Result<Vec<i8>, String> {
    let day = |word: &str| {
        position(&WEEKDAYS, word.trim())
            .ok_or_else(|| format!("{word:?} is no day of the week, such as mon"))
    };
    let (first, last) = text.split_once("..").or(text.split_once('-')).unwrap_or((text, text));
    let (first, last) = (day(first)?, day(last)?);
    Ok((0..=(last - first).rem_euclid(7)).map(|ahead| (first - 1 + ahead) % 7 + 1).collect())
}

/// Reads `DATE` or `DATE..DATE`.
pub(super) fn range(text: &str, order: Option<DateOrder>) -> Result<Range, String> {
    parse_range(text.trim(), order).unwrap_or_else(|| Err(no_date(text)))
}

/// Reads one date or range from each line, whatever stands beside it.
pub(super) fn read_file(path: &Path, order: Option<DateOrder>) -> Result<Vec<Range>, String> {
    let (shown, mut bytes) = (path.display(), Vec::new());
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {shown}: {error}"))? as u64 > LARGEST_FILE {
        return Err(format!(
            "{shown} is over {} MiB, which is no list of holidays",
            LARGEST_FILE >> 20
        ));
    }
    if bytes.contains(&0) {
        return Err(format!("{shown} is not UTF-8 text: save it as such"));
    }
    let found = parse_file(&String::from_utf8_lossy(&bytes), order)
        .map_err(|(number, fault)| format!("{shown}:{number}: {fault}"))?;
    for (number, heading) in found.headings {
        say(format!("{shown}:{number}: taken for a heading: {heading}"));
    }
    if found.ranges.is_empty() { Err(format!("{shown} has no dates")) } else { Ok(found.ranges) }
}

#[derive(Debug, Default)]
struct Holidays {
    ranges: Vec<Range>,
    /// The lines that were skipped, by number.
    headings: Vec<(usize, String)>,
}

/// A fault comes with the number of its line.
fn parse_file(text: &str, order: Option<DateOrder>) -> Result<Holidays, (usize, String)> {
    let mut file = Holidays::default();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        if line.len() > LONGEST_LINE {
            return Err((number, format!("a line has at most {LONGEST_LINE} bytes")));
        }
        let line = line.split('#').next().unwrap_or_default();
        let words: Vec<&str> = line
            .split(|c: char| c.is_whitespace() || ",;|\"'\u{feff}".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        let may_be_heading = file.ranges.is_empty() && file.headings.len() < MOST_HEADINGS;
        let mut found = dates_among(&words, order);
        let fault = match (found.pop(), found.is_empty(), words.first()) {
            (_, _, None) => continue,
            _ if file.ranges.len() == MOST_RANGES => {
                format!("a file has at most {MOST_RANGES} dates and ranges")
            }
            (Some(Ok(range)), true, _) if !links_dates(&words) => {
                file.ranges.push(range);
                continue;
            }
            (None, _, Some(_)) if may_be_heading && is_heading(&words) => {
                file.headings.push((number, line.trim().into()));
                continue;
            }
            (None, ..) => no_date(line),
            (Some(Err(why)), ..) => why,
            (Some(Ok(_)), ..) => {
                "there are several dates on the line; write a range as FIRST..LAST".into()
            }
        };
        return Err((number, fault));
    }
    Ok(file)
}

/// As `24 Dec - 26 Dec 2026` and `1 and 2 Jan 2027` do, though only one of their dates is whole.
fn links_dates(words: &[&str]) -> bool {
    let is_figures = |word: &str| {
        let is_part = |part: &str| is_month(part) || part.bytes().all(|byte| byte.is_ascii_digit());
        let day = word.split_once(TIME_OF_DAY).map_or(word, |(day, _)| day);
        day.contains(|c: char| c.is_ascii_digit()) && day.split(['.', '/', '-']).all(is_part)
    };
    // `May Day` is no date, and `May 1` is.
    let begins_date = |near: Option<&&str>, far: Option<&&str>| {
        near.is_some_and(|near| {
            is_figures(near) || is_month(near) && far.is_some_and(|far| is_figures(far))
        })
    };
    (1..words.len()).filter(|&at| LINKS.contains(&words[at])).any(|at| {
        begins_date(words.get(at - 1), words[..at - 1].last())
            && begins_date(words.get(at + 1), words.get(at + 2))
    })
}

fn is_month(word: &str) -> bool {
    position(&MONTHS, word.trim_end_matches('.')).is_some()
}

/// A heading may name a year. Any other number may be a date gone wrong.
fn is_heading(words: &[&str]) -> bool {
    let numbers = words.iter().flat_map(|word| word.split(|c: char| !c.is_ascii_digit()));
    numbers.map(str::len).all(|digits| digits == 0 || digits == 4)
}

fn dates_among(words: &[&str], order: Option<DateOrder>) -> Vec<Result<Range, String>> {
    let spelled_out = words
        .windows(3)
        .filter(|three| three[2].len() == 4 && three[..2].iter().any(|word| is_month(word)));
    let candidates =
        words.iter().map(|&word| word.to_owned()).chain(spelled_out.map(|three| three.join(" ")));
    candidates.filter_map(|text| parse_range(&text, order)).collect()
}

fn no_date(text: &str) -> String {
    format!("{:?} is no date, such as 2026-12-25", text.trim().chars().take(60).collect::<String>())
}

fn parse_range(text: &str, order: Option<DateOrder>) -> Option<Result<Range, String>> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last) = (parse_date(first, order)?, parse_date(last, order)?);
    Some(first.and_then(|first| match last? {
        last if last < first => Err(format!("the range {text:?} ends before it starts")),
        last => Ok((first, last)),
    }))
}

/// The place, from 1, of the name that `word` is or shortens.
fn position(names: &[&str], word: &str) -> Option<i8> {
    let word = word.to_ascii_lowercase();
    (1..)
        .zip(names)
        .find(|(_, name)| word.len() >= 3 && name.starts_with(&word))
        .map(|(place, _)| place)
}

/// Which number comes first in a date such as 01/02/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DateOrder {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
}

/// Reads a date that has one meaning. `None` if the text is nothing like a date.
fn parse_date(text: &str, order: Option<DateOrder>) -> Option<Result<Date, String>> {
    let text = text.split_once(TIME_OF_DAY).map_or(text, |(day, _)| day);
    let parts: Vec<&str> =
        text.split(['-', '/', '.', ',', ' ']).filter(|part| !part.is_empty()).collect();
    let [first, second, third] = match parts[..] {
        [a, b, c] => [a, b, c],
        [digits] if digits.len() == 8 && digits.is_ascii() => {
            [&digits[..4], &digits[4..6], &digits[6..]]
        }
        _ => return None,
    };
    let number = |part: &str| part.parse::<i16>().ok();
    let month_name = |part: &str| position(&MONTHS, part).map(i16::from);
    let date = |year, month: i16, day: i16| {
        Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
    };
    let mut readings = if first.len() == 4 && number(first).is_some() {
        vec![date(number(first)?, number(second).or_else(|| month_name(second))?, number(third)?)]
    } else if let Some(month) = month_name(first) {
        vec![date(number(third)?, month, number(second)?)]
    } else if let Some(month) = month_name(second) {
        vec![date(number(third)?, month, number(first)?)]
    } else {
        let (a, b, year) = (number(first)?, number(second)?, number(third)?);
        match order {
            Some(DateOrder::Dmy) => vec![date(year, b, a)],
            Some(DateOrder::Mdy) => vec![date(year, a, b)],
            None => vec![date(year, b, a), date(year, a, b)],
        }
    };
    readings.retain(Option::is_some);
    readings.dedup();
    Some(match readings[..] {
        _ if first.len() != 4 && third.len() != 4
            || readings.iter().flatten().any(|date| date.year() < 1000) =>
        {
            Err(format!("{text:?} is ambiguous: write the year with four digits"))
        }
        [Some(date)] => Ok(date),
        [Some(one), Some(other)] => Err(format!(
            "{text:?} is ambiguous: it may be {one} or {other}; write it so, or pass --date-order"
        )),
        _ => Err(format!("{text:?} is no day of the calendar")),
    })
}

#[cfg(test)]
mod tests;
