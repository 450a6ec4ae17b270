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
const LARGEST_FILE: u64 = 16 << 20;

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
    let (text, mut ranges) = (String::from_utf8_lossy(&bytes).replace("\r\n", "\n"), Vec::new());
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let line = line.split('#').next().unwrap_or_default();
        let words: Vec<&str> = line
            .split(|c: char| c.is_whitespace() || ",;|\"'\u{feff}".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        let mut found = dates_among(&words, order);
        let fault = match (found.pop(), found.is_empty(), words.first()) {
            (_, _, None) => continue,
            (Some(Ok(range)), true, _) if !words.windows(2).any(is_day_and_more) => {
                ranges.push(range);
                continue;
            }
            (None, _, Some(_)) if ranges.is_empty() && is_heading(&words) => {
                say(format!("{shown}:{number}: taken for a heading: {}", line.trim()));
                continue;
            }
            (None, ..) => no_date(line),
            (Some(Err(why)), ..) => why,
            (Some(Ok(_)), ..) => {
                "there are several dates on the line; write a range as FIRST..LAST".into()
            }
        };
        return Err(format!("{shown}:{number}: {fault}"));
    }
    if ranges.is_empty() { Err(format!("{shown} has no dates")) } else { Ok(ranges) }
}

/// The start of `24 - 26 Dec 2026` or `1 and 2 Jan 2027`.
fn is_day_and_more(pair: &[&str]) -> bool {
    pair[0].trim_end_matches('.').parse::<u8>().is_ok()
        && ["-", "–", "to", "and", "&", "+", "/"].contains(&pair[1])
}

/// A heading may name a year. Any other number may be a date gone wrong.
fn is_heading(words: &[&str]) -> bool {
    let numbers = words.iter().flat_map(|word| word.split(|c: char| !c.is_ascii_digit()));
    numbers.map(str::len).all(|digits| digits == 0 || digits == 4)
}

fn dates_among(words: &[&str], order: Option<DateOrder>) -> Vec<Result<Range, String>> {
    let spelled_out = words.windows(3).filter(|three| {
        three[2].len() == 4
            && three[..2].iter().any(|word| position(&MONTHS, word.trim_end_matches('.')).is_some())
    });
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
    let text = text.split_once("T00:00").map_or(text, |(day, _)| day);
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
