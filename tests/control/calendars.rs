//! Calendars and holiday files.

use serde_json::json;

use crate::{Shop, column};

#[test]
fn a_holiday_file_reads_the_same_however_it_was_saved() {
    let shop = Shop::new();
    let files: [&[u8]; 7] = [
        b"2026-05-14\n2026-12-25\n",
        b"\xef\xbb\xbf2026-12-25\r\n\r\n  2026-05-14  \r\n2026-12-25",
        b"Holidays 2026\ndate;name\n14.05.2026;Himmelfahrt\n25.12.2026;No\xebl\n;\n",
        b"# national\n\"Ascension\",\"5/14/2026\"\rChristmas,12/25/2026 # fixed\r",
        b"Thursday, May 14, 2026\n25 December 2026\n",
        b"14-May-2026\n20261225\n",
        b"2026/5/14 00:00:00\n2026-12-25T00:00:00\n",
    ];
    for file in files {
        shop.write("days.txt", file);
        shop.ok("calendar add days --file days.txt");
        let dates = json!([["2026-05-14", "2026-05-14"], ["2026-12-25", "2026-12-25"]]);
        assert_eq!(
            shop.json("calendar list"),
            json!([{ "name": "days", "weekdays": [], "dates": dates, "through": "2026-12-31" }])
        );
    }
}

#[test]
fn a_doubtful_date_is_reported_with_its_line_and_nothing_is_stored() {
    let shop = Shop::new();
    for (line, cause) in [
        ("01/02/2026", "may be 2026-02-01 or 2026-01-02"),
        ("25.12.26", "four digits"),
        ("2026-02-29", "no day of the calendar"),
        ("2026-12-24 to 2026-12-26", "several dates"),
        ("2026-12-26..2026-12-24", "ends before it starts"),
        ("Christmas", "is no date"),
        ("24 - 26 Dec 2026", "several dates"),
        ("24.12. - 26.12.2026", "several dates"),
    ] {
        shop.write("days.txt", format!("2026-01-01\n{line}\n"));
        shop.call("calendar add days --file days.txt").exits(2).says("days.txt:2: ").says(cause);
    }
    shop.write("days.txt", "Dec 25\n2026-01-01\n");
    shop.call("calendar add days --file days.txt").exits(2).says("days.txt:1: ");
    assert_eq!(shop.json("calendar list"), json!([]));
    shop.ok("calendar add days --dates 01/02/2026..03/02/2026,02/02/2026 --date-order dmy --weekdays sat-mon");
    let calendar = &shop.json("calendar list")[0];
    assert_eq!(
        (&calendar["dates"], &calendar["weekdays"]),
        (&json!([["2026-02-01", "2026-02-03"]]), &json!(["mon", "sat", "sun"]))
    );
}

#[test]
fn a_calendar_that_has_run_out_is_reported_until_it_is_extended() {
    let shop = Shop::new();
    shop.ok("calendar add holidays --dates 2020-12-31");
    shop.ok("schedule add job --cron @daily --tz UTC --since 2020-12-30 --calendar holidays --rule none -- touch ran");
    let causes = || column(&shop.json("missed --all --to 2021-01-03"), "cause");
    assert_eq!(causes(), ["never_launched", "ruled_out", "calendar_ran_out", "calendar_ran_out"]);
    shop.ok("catch-up --from 2021-01-01 --to 2021-01-03").says("has run out");
    assert!(!shop.path("ran").exists());
    // The new dates fill the gap, and leave the days that were judged as they were.
    shop.ok("calendar add holidays --dates 2020-12-30,2021-01-01");
    assert_eq!(causes(), ["never_launched", "ruled_out", "ruled_out", "never_launched"]);
    shop.ok("schedule add early --cron @daily --tz UTC --since 2019-12-31 --calendar holidays --rule none -- true");
    assert_eq!(column(&shop.json("missed early --to 2020-01-01"), "cause"), ["calendar_ran_out"]);
    shop.call("calendar remove holidays").exits(2).says("uses the calendar");
}
