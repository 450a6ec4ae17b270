//! Due times against examples and against a plain model.

use std::collections::HashSet;

use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::cron::Cron;
use crate::end::duration;
use crate::fuzz::{mangled, trials};
use crate::registry::Moment;

fn dues(cron: &str, zone: &str, from: &str, to: &str) -> Vec<String> {
    let tz = super::time::zone(zone).unwrap();
    let moment = |text| super::time::parse_moment(text, &tz).unwrap();
    Cron::new(cron, zone)
        .unwrap()
        .between(moment(from)..moment(to))
        .map(|due| due.local().to_string())
        .collect()
}

#[test]
fn a_time_that_the_clock_skips_is_due_at_the_change() {
    assert_eq!(
        dues("30 2 * * *", "Europe/Berlin", "2024-03-31", "2024-04-01"),
        ["2024-03-31T03:00:00+02:00"]
    );
    assert_eq!(
        dues("30 2 * * *", "America/New_York", "2024-03-10", "2024-03-11"),
        ["2024-03-10T03:00:00-04:00"]
    );
    for cron in ["15 2 * * *", "30 2 * * *", "0,15,30 2 * * *"] {
        assert_eq!(
            dues(cron, "Australia/Lord_Howe", "2024-10-06", "2024-10-07"),
            ["2024-10-06T02:30:00+11:00"]
        );
    }
    assert_eq!(
        dues("30 2 * * *", "Asia/Kolkata", "2024-03-31", "2024-04-01"),
        ["2024-03-31T02:30:00+05:30"]
    );
}

#[test]
fn a_time_that_the_clock_repeats_is_due_on_the_first_pass() {
    assert_eq!(
        dues("30 2 * * *", "Europe/Berlin", "2024-10-27", "2024-10-28"),
        ["2024-10-27T02:30:00+02:00"]
    );
    assert_eq!(
        dues("30 1 * * *", "America/New_York", "2024-11-03", "2024-11-04"),
        ["2024-11-03T01:30:00-04:00"]
    );
    assert_eq!(
        dues("30 1 * * *", "Australia/Lord_Howe", "2024-04-07", "2024-04-08"),
        ["2024-04-07T01:30:00+11:00"]
    );
    assert!(dues("30 2 * * *", "Europe/Berlin", "2024-10-27T02:10+01:00", "2024-10-28").is_empty());
}

#[test]
fn an_hourly_job_is_due_every_real_hour() {
    for (zone, day, next, hours) in [
        ("Europe/Berlin", "2024-10-27", "2024-10-28", 25),
        ("Europe/Berlin", "2024-03-31", "2024-04-01", 23),
        ("America/New_York", "2024-11-03", "2024-11-04", 25),
        ("America/New_York", "2024-03-10", "2024-03-11", 23),
        ("Australia/Lord_Howe", "2024-04-07", "2024-04-08", 25),
        ("Asia/Kolkata", "2024-10-27", "2024-10-28", 24),
    ] {
        for cron in ["30 * * * *", "30 0-23 * * *"] {
            assert_eq!(dues(cron, zone, day, next).len(), hours, "{cron} in {zone} on {day}");
        }
    }
    assert_eq!(dues("@hourly", "Europe/Berlin", "2024-10-27", "2024-10-28").len(), 25);
}

#[test]
fn leap_days_come_when_the_calendar_has_them() {
    let days = |cron, from, to| {
        dues(cron, "UTC", from, to).iter().map(|due| due[..10].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(days("0 0 29 2 *", "2095-01-01", "2105-01-01"), ["2096-02-29", "2104-02-29"]);
    assert_eq!(days("0 0 L 2 *", "2023-01-01", "2025-01-01"), ["2023-02-28", "2024-02-29"]);
}

#[test]
fn a_mangled_expression_is_refused_or_due_at_rising_whole_minutes() {
    let samples = [
        "*/15 0-6,22 1,15 jan-jun mon-fri",
        "30 2 L * *",
        "0 9 15W * *",
        "0 0 * * 5#2",
        "5 4 * * 5L",
        "@daily",
    ];
    let from = "2024-02-20T00:00Z".parse::<Timestamp>().unwrap();
    let span = Moment::from(from)..Moment::from(from + SignedDuration::from_hours(45 * 24));
    for mut random in trials(3000) {
        let text = mangled(&mut random, &samples);
        let Ok(cron) = Cron::new(&text, "Europe/Berlin") else { continue };
        let times: Vec<Moment> = cron.between(span.clone()).map(|due| due.at).collect();
        assert!(times.is_sorted_by(|earlier, later| earlier < later), "{text:?}");
        assert!(times.iter().all(|at| span.contains(at) && at.0 % 60_000 == 0), "{text:?}");
    }
    let long = format!("{}0 * * * *", "0,".repeat(1000));
    assert!(Cron::new(&long, "UTC").is_err_and(|error| error.to_string().contains("at most")));
}

#[test]
fn a_mangled_duration_is_refused_or_reads_back_as_it_is_shown() {
    for mut random in trials(5000) {
        let text = mangled(&mut random, &["30", "0.25", "250ms", "1d2h30m15s", "1.5h"]);
        let Ok(read) = duration::parse(&text) else { continue };
        let again = duration::parse(&duration::format(read)).expect(&text);
        assert!(read <= duration::LONGEST && read.abs_diff(again).as_millis() <= 1, "{text:?}");
    }
}

#[test]
fn a_mangled_time_is_refused_or_bounds_a_walk_over_slots() {
    let samples = [
        "2024-10-27T02:30+01:00",
        "2024-03-31 02:30",
        "9999-12-30",
        "-009999-01-03T00:00Z",
        "36h",
        "now",
    ];
    let (zone, cron) = (
        super::time::zone("Europe/Berlin").unwrap(),
        Cron::new("30 2 * * *", "Europe/Berlin").unwrap(),
    );
    for mut random in trials(5000) {
        let text = mangled(&mut random, &samples);
        let Ok(from) = super::time::parse_moment(&text, &zone) else { continue };
        assert!(cron.between(from..Moment::MAX).take(3).all(|due| due.at >= from), "{text:?}");
    }
    for text in ["2026", "1767225600"] {
        assert!(super::time::parse_moment(text, &zone).is_err(), "{text}");
    }
}

/// A field as text, with the values that it stands for.
fn field(low: i8, high: i8) -> impl Strategy<Value = (String, Vec<i8>)> {
    let list = |values: std::collections::BTreeSet<i8>| {
        (
            values.iter().map(i8::to_string).collect::<Vec<_>>().join(","),
            values.into_iter().collect(),
        )
    };
    prop_oneof![
        Just(("*".to_owned(), (low..=high).collect())),
        (2..6_usize)
            .prop_map(move |step| (format!("*/{step}"), (low..=high).step_by(step).collect())),
        prop::collection::btree_set(low..=high, 1..4).prop_map(list),
        // Clocks change in the small hours.
        prop::collection::btree_set(low..=low + 3, 1..3).prop_map(list),
    ]
}

/// Looks at the wall clock once a minute, as a cron daemon does.
fn model(
    fields: &[(String, Vec<i8>); 4],
    zone: &str,
    from: Timestamp,
    to: Timestamp,
) -> Vec<Moment> {
    let [minute, hour, day, weekday] = fields;
    let starred = |field: &(String, _)| field.0.starts_with('*');
    let matches = |clock: DateTime| {
        let (by_day, by_weekday) = (
            day.1.contains(&clock.day()),
            weekday.1.contains(&clock.weekday().to_sunday_zero_offset()),
        );
        let today = if starred(day) || starred(weekday) {
            by_day && by_weekday
        } else {
            by_day || by_weekday
        };
        today && minute.1.contains(&clock.minute()) && hour.1.contains(&clock.hour())
    };
    let (zone, step) = (super::time::zone(zone).unwrap(), SignedDuration::from_mins(1));
    let (mut now, mut seen, mut found) =
        (from - SignedDuration::from_hours(3), HashSet::new(), Vec::new());
    while now < to {
        let clock = zone.to_datetime(now);
        let passed = std::iter::successors(Some(zone.to_datetime(now - step) + step), |&time| {
            Some(time + step)
        });
        let due = if starred(minute) || starred(hour) {
            matches(clock)
        } else {
            seen.insert(clock)
                && (matches(clock) || passed.take_while(|&time| time < clock).any(matches))
        };
        if due && now >= from {
            found.push(now.into());
        }
        now += step;
    }
    found
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn due_times_match_a_minute_by_minute_model(
        fields in [field(0, 59), field(0, 23), field(1, 31), field(0, 6)],
        every_day in any::<bool>(),
        (zone, around) in select(vec![
            ("Europe/Berlin", "2024-03-31T01:00Z"), ("Europe/Berlin", "2024-10-27T01:00Z"),
            ("America/New_York", "2024-03-10T07:00Z"), ("America/New_York", "2024-11-03T06:00Z"),
            ("Australia/Lord_Howe", "2024-04-06T15:00Z"), ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
            ("America/Sao_Paulo", "2018-11-04T03:00Z"), ("America/Sao_Paulo", "2018-02-18T02:00Z"),
            ("Pacific/Apia", "2011-12-30T10:00Z"), ("Asia/Kolkata", "2024-02-29T00:00Z"),
        ]),
        start in prop_oneof![-1500..0_i64, -2..60_i64],
        minutes in 1..3000_i64,
    ) {
        let mut fields = fields;
        if every_day {
            fields[2] = ("*".into(), (1..=31).collect());
            fields[3] = ("*".into(), (0..=6).collect());
        }
        let from = around.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(start);
        let to = from + SignedDuration::from_mins(minutes);
        let text = format!("{} {} {} * {}", fields[0].0, fields[1].0, fields[2].0, fields[3].0);
        let found: Vec<Moment> = Cron::new(&text, zone).unwrap().between(from.into()..to.into()).map(|due| due.at).collect();
        prop_assert_eq!(found, model(&fields, zone, from, to), "{}", text);
    }
}
