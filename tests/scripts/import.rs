//! `.import`: a file as people save it gives the clean result, or a line and a cause.

use crate::Fixture;
use crate::support::process::{Finished, Signal, wait_until};

const CLEAN: &str = "id,name\n1,\"Ada, \"\"the first\"\"\"\n2,Émile\n";
const ROWS: &str = "1|Ada, \"the first\" 2|Émile";
const TABLE: &str = "CREATE TABLE t (id INTEGER, name TEXT NOT NULL UNIQUE);";

/// Imports into a table that the file makes, and into one that is there.
fn import(file: impl AsRef<[u8]>) -> [(Fixture, Finished); 2] {
    [".import --csv in.csv t".to_owned(), format!("{TABLE}\n.import --csv --skip 1 in.csv t")].map(
        |script| {
            let job = Fixture::new(&script);
            job.write("in.csv", &file);
            let finished = job.go(&[]);
            (job, finished)
        },
    )
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    for file in [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n  \n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace("id,name", "\"id\",\"name\""),
    ] {
        for (job, finished) in import(&file) {
            finished.exits(0);
            assert_eq!(job.query("SELECT id, name FROM t"), ROWS, "{file:?}");
        }
    }
}

#[test]
fn files_that_would_be_misread_get_their_line_and_cause() {
    let utf16: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, causes) in [
        (format!("{CLEAN}3\n").into_bytes(), ["in.csv:4: this row has 1 field and"; 2]),
        (format!("{CLEAN}3,a,b\n").into(), ["in.csv:4: this row has 3 fields"; 2]),
        (
            format!("{CLEAN}3,a,\n").into(),
            ["in.csv:4: this row has 3 fields and those above it have 2"; 2],
        ),
        (
            "id,name\n1,a,\n2,\n".into(),
            ["in.csv:3: this row has 2 fields and those above it have 3"; 2],
        ),
        (
            format!("{CLEAN}3,\"two\nlines\"\n4,\"open\n5,e\n").into(),
            ["in.csv:6: a quote that opens here is never closed"; 2],
        ),
        (format!("{CLEAN}3,\"a\"b\n").into(), ["in.csv:4: text follows a closing quote"; 2]),
        (format!("{CLEAN},\n").into(), ["in.csv:4: this row has nothing but separators"; 2]),
        (format!("{CLEAN}{CLEAN}").into(), ["in.csv:4: this row is a header"; 2]),
        (
            format!("Staff\n{CLEAN}").into(),
            ["title above the header", "in.csv:2: this row is a header"],
        ),
        (
            format!("Staff,\n{CLEAN}").into(),
            ["in.csv:1: column 2 of the header has no name", "in.csv:2: this row is a header"],
        ),
        (
            "id;name\n1;2,5\n".into(),
            [
                "in.csv:1: the header is one column with `;`",
                "in.csv:1: this header is split by `;`",
            ],
        ),
        (b"id,name\n1,Ada\n2,\xc9mile\n".into(), ["in.csv:3: this is not UTF-8"; 2]),
        (utf16, ["this is not UTF-8"; 2]),
    ] {
        for ((job, finished), cause) in import(&file).into_iter().zip(causes) {
            finished.exits(1).says(cause);
            assert!(!job.tables().ends_with(" t") || job.query("SELECT count(*) FROM t") == "0");
        }
    }
}

#[test]
fn columns_in_another_order_are_not_loaded_by_position() {
    let [(made, finished), (_, refused)] = import("name,id\nAda,1\n");
    finished.exits(0);
    assert_eq!(made.query("SELECT id, name FROM t"), "1|Ada");
    refused
        .exits(1)
        .says("in.csv:1: this header has the table's columns in another order than id, name");
}

#[test]
fn a_blank_line_in_a_single_column_is_ambiguous_unless_it_is_last() {
    let job = Fixture::new(".import --csv in.csv t");
    job.write("in.csv", "a\n1\n\n2\n");
    job.go(&[]).exits(1).says("in.csv:3: in a file of one column");
    job.write("in.csv", "a\n1\n\"\"\n2\n\n\n");
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT quote(a) FROM t"), "'1' '' '2'");
}

#[test]
fn a_bad_row_deep_in_a_file_is_named_and_nothing_is_loaded() {
    let rows: String = (1..=50_000)
        .map(|id| format!("{id},name {}\n", if id == 43_210 { 7 } else { id }))
        .collect();
    let [_, (job, finished)] = import(format!("id,name\n{rows}"));
    finished.exits(1).says("in.csv:43211: UNIQUE constraint failed: t.name");
    assert_eq!(job.query("SELECT count(*) FROM t"), "0");
}

#[test]
fn values_are_stored_as_sqlite_would_convert_them_wherever_a_block_ends() {
    let mut random = fastrand::Rng::with_seed(1);
    let odd = [
        "",
        " 1",
        "007",
        "-0",
        "-0.0",
        "1.",
        ".5",
        "1e3",
        "+4",
        "1.2.3",
        "é\"\r\n,",
        "12345678901234567890",
        "-",
    ];
    let values: Vec<String> = (0..40_000)
        .map(|_| match random.u8(..4) {
            0 => odd[random.usize(..odd.len())].into(),
            1 => random.i64(..).wrapping_shr(random.u32(..64)).to_string(),
            _ => format!(
                "{:.*}",
                random.usize(..12),
                (random.f64() - 0.5) * 10f64.powi(random.i32(0..9))
            ),
        })
        .collect();
    // Types with the affinity of INTEGER, REAL and NUMERIC, in which text is let through.
    let table = "CREATE TABLE t (k, a, b TEXT, c INTERVAL, d FLOATING, e DATE);";
    let job = Fixture::new(&format!("{table}\n.import --csv in.csv t"));
    job.write(
        "in.csv",
        values
            .iter()
            .map(|value| {
                format!("k{}\r\n", format!(",\"{}\"", value.replace('"', "\"\"")).repeat(5))
            })
            .collect::<String>(),
    );
    job.go(&[]).exits(0);

    let plain = rusqlite::Connection::open_in_memory().unwrap();
    plain.execute_batch(table).unwrap();
    let mut insert = plain.prepare("INSERT INTO t VALUES ('k', ?1, ?1, ?1, ?1, ?1)").unwrap();
    values.iter().for_each(|value| assert_eq!(insert.execute([value]).unwrap(), 1));
    let (imported, inserted) = (crate::contents(&job.open("job.db")), crate::contents(&plain));
    assert_eq!(imported.len(), inserted.len());
    imported.iter().zip(&inserted).for_each(|(imported, inserted)| assert_eq!(imported, inserted));
}

#[test]
fn a_stop_in_the_middle_of_a_file_commits_none_of_it() {
    let job = Fixture::new(&format!("{TABLE}\n.import --csv /dev/stdin t"));
    let mut running = job.launch(&["--grace", "1h"]);
    // Far more than a pipe holds, so most of it has been read by the time this returns.
    running.send(&(0..200_000).map(|id| format!("{id},name {id}\n")).collect::<String>());
    running.signal(Signal::INT);
    running.wait().exits(75);
    assert_eq!(job.query("SELECT count(*) FROM t"), "0");
}

const SALES: &str = "CREATE TABLE t (shop TEXT, day DATE, units INT, price DECIMAL(9, 2));\n.import --csv --skip 1 in.csv t";

fn import_sales(rows: &str) -> (Fixture, Finished) {
    let job = Fixture::new(SALES);
    job.write("in.csv", format!("shop,day,units,price\n{rows}"));
    let finished = job.go(&[]);
    (job, finished)
}

#[test]
fn units_totals_and_formatted_numbers_are_not_loaded_into_number_columns() {
    let rows = "a,2027-01-02,1,0.1\nb,2027-01-03,2,0.2\n";
    for (file, cause) in [
        (format!(",,pcs,EUR\n{rows}"), "in.csv:2: `pcs` in column units is no number"),
        (format!("{rows},,Total,0.3\n"), "in.csv:4: `Total` in column units is no"),
        (format!("{rows}c,,1,\"1,250.5\"\n"), "in.csv:4: `1,250.5` in column price is no"),
        (format!("{rows}c,,1,inf\n"), "in.csv:4: `inf` in column price is no"),
        (format!("{rows}c,,1,2027-01-04\n"), "in.csv:4: `2027-01-04` in column price is no"),
        ("a,,0,\nb,,5,\nTotal,,5,\n".into(), "in.csv:4: this row holds the totals"),
        (format!("{rows}Total,,3,\n"), "in.csv:4: this row holds the totals"),
        (format!("{rows},Grand total:,,0.30\n"), "in.csv:4: this row holds the totals"),
    ] {
        let (job, finished) = import_sales(&file);
        finished.exits(1).says(cause);
        assert_eq!(job.query("SELECT count(*) FROM t"), "0");
    }
}

#[test]
fn missing_values_and_rows_that_only_resemble_totals_are_loaded() {
    let (job, finished) = import_sales("a,x,1,\nb,,2, 1e1\nSumatra,,3,NULL\nTotal,,7,\\N\n");
    finished.exits(0);
    assert_eq!(job.query("SELECT units, quote(price) FROM t"), "1|'' 2|10 3|'NULL' 7|'\\N'");
}

#[test]
fn ids_and_flags_are_no_totals_and_a_numeric_column_takes_dates() {
    for (columns, rows) in [
        ("id INTEGER, name TEXT", "1,Shell\n2,BP\n3,Total SA\n"),
        ("name TEXT, price REAL, is_new INT", "Shell,4.5,1\nBP,3,0\nTotal SA,9,1\n"),
        ("day NUMERIC", "2027-01-02\n2027-01-03 10:00:00\n2461409.5\n"),
    ] {
        let job = Fixture::new(&format!("CREATE TABLE t ({columns});\n.import --csv in.csv t"));
        job.write("in.csv", rows);
        job.go(&[]).exits(0);
        assert_eq!(job.query("SELECT count(*) FROM t"), "3");
    }
}

#[test]
fn an_empty_file_is_a_failed_export_and_a_lone_header_is_not() {
    for (_, finished) in import("") {
        finished.exits(1).says("in.csv:1: the file");
    }
    for (job, finished) in import("id,name\n") {
        finished.exits(0);
        assert_eq!(job.query("SELECT count(*) FROM t"), "0");
    }
}

#[test]
fn a_header_is_held_against_the_columns_that_it_does_name() {
    let job = Fixture::new("CREATE TABLE t (a, b, c);\n.import --csv --skip 1 in.csv t");
    job.write("in.csv", "b,a,other\n1,2,3\n");
    job.go(&[]).exits(1).says("another order");
}

#[test]
fn a_file_that_is_written_during_its_import_is_not_loaded() {
    let job = Fixture::new(
        "CREATE TABLE t (a, b);
         CREATE TEMP TRIGGER pause AFTER INSERT ON t BEGIN SELECT job_log('info', 'reading'), wait_for_file('go'); END;
.import --csv in.csv t",
    );
    job.write("in.csv", "1,2\n");
    let running = job.launch(&[]);
    wait_until("the import has begun", || job.run(&["log", "job"]).stdout.contains("reading"));
    job.write("in.csv", "1,2\n3,4\n");
    job.write("go", "");
    running.finish().exits(1).says("in.csv was written while it was being read");
    assert_eq!(job.query("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_row_without_end_is_refused() {
    for (_, finished) in import("a,".repeat(200_000)) {
        finished.exits(1).says("in.csv:1: this row has over 100000 fields");
    }
}
