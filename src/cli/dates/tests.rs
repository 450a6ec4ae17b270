//! Seeded trials of the readers of dates and holiday files.

use jiff::ToSpan;

use super::*;
use crate::fuzz::{mangled, trials};

const FORMATS: [(&str, Option<DateOrder>); 11] = [
    ("%Y-%m-%d", None),
    ("%Y/%-m/%-d", None),
    ("%Y%m%d", None),
    ("%Y-%m-%dT00:00:00", None),
    ("%-d %b %Y", None),
    ("%d-%b-%Y", None),
    ("%A, %B %-d, %Y", None),
    ("%d.%m.%Y", Some(DateOrder::Dmy)),
    ("%-d/%-m/%Y", Some(DateOrder::Dmy)),
    ("%m/%d/%Y", Some(DateOrder::Mdy)),
    ("%-m-%-d-%Y", Some(DateOrder::Mdy)),
];

fn any_day(random: &mut fastrand::Rng) -> Date {
    jiff::civil::date(1900, 1, 1) + random.i32(0..100_000).days()
}

#[test]
fn a_date_in_any_form_is_read_as_itself_or_called_ambiguous() {
    for mut random in trials(5000) {
        let (day, (format, order)) = (any_day(&mut random), FORMATS[random.usize(..FORMATS.len())]);
        let around = [
            ("", ""),
            ("May Day;", ""),
            ("\"", "\",Noël"),
            ("", " - May Day"),
            ("7\t", " # 1.1.2000"),
        ];
        let (before, after) = around[random.usize(..around.len())];
        let line = format!("{before}{}{after}", day.strftime(format));
        assert_eq!(parse_file(&line, order).expect(&line).ranges, [(day, day)], "{line}");
        match parse_file(&line, None) {
            Ok(file) => assert_eq!(file.ranges, [(day, day)], "{line}"),
            Err((_, why)) => assert!(
                order.is_some() && day.day() <= 12 && why.contains("ambiguous"),
                "{line}: {why}"
            ),
        }
    }
}

#[test]
fn a_range_in_words_is_never_taken_for_one_of_its_days() {
    for mut random in trials(5000) {
        let (day, link) = (any_day(&mut random), LINKS[random.usize(..LINKS.len())]);
        let whole = day.strftime(FORMATS[random.usize(..6)].0);
        let part = day
            .strftime(["%-d", "%-d.", "%d.%m.", "%-d %b", "%B %-d", "%-m/%-d"][random.usize(..6)]);
        let line = if random.bool() {
            format!("{part} {link} {whole}")
        } else {
            format!("{whole} {link} {part}")
        };
        assert!(parse_file(&line, None).is_err(), "{line}");
    }
}

#[test]
fn mangled_text_gives_days_in_order_or_one_line_of_complaint() {
    let samples = [
        "Holidays 2026\r\n2026-12-24..2026-12-26 Noël\n25 Dec 2026;x\n",
        "14.05.2026",
        "20261225",
        "fri-mon",
    ];
    for mut random in trials(5000) {
        let text = mangled(&mut random, &samples);
        let order = [None, Some(DateOrder::Dmy), Some(DateOrder::Mdy)][random.usize(..3)];
        let from_file = parse_file(&text, order).map(|file| file.ranges).map_err(|(_, why)| why);
        for read in [from_file, range(&text, order).map(|range| vec![range])] {
            match read {
                Ok(ranges) => assert!(
                    ranges.iter().all(|(first, last)| first <= last && first.year() >= 1000),
                    "{text:?}"
                ),
                Err(why) => assert!(!why.contains('\n'), "{text:?}: {why}"),
            }
        }
        assert!(
            weekdays(&text).unwrap_or_default().iter().all(|day| (1..=7).contains(day)),
            "{text:?}"
        );
    }
}

#[test]
fn a_file_is_refused_at_the_line_that_passes_a_limit() {
    let line_of_fault = |text: String| parse_file(&text, None).unwrap_err().0;
    assert_eq!(line_of_fault("2026-01-01\n".repeat(MOST_RANGES + 5)), MOST_RANGES + 1);
    assert_eq!(line_of_fault("prose\n".repeat(MOST_HEADINGS + 5)), MOST_HEADINGS + 1);
    assert_eq!(line_of_fault(format!("2026-01-01 {}", "x".repeat(LONGEST_LINE))), 1);
}
