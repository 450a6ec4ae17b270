//! Seeded noise for the parsers of scripts, directives, dot commands and CSV files.

use std::assert_matches;

use fastrand::Rng;

use crate::Fixture;
use crate::support::process::trials;

fn noise(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

#[test]
fn no_script_makes_the_parsers_panic() {
    let lines = [
        "\n",
        "\n-- jobend: ",
        "\n-- jobend: chunk t.rowid\nINSERT INTO u SELECT ",
        "\n.",
        ";\n",
        ";",
        "\r",
        "\u{feff}",
    ];
    let words = [
        "step a",
        "on end",
        "chunk ",
        " every ",
        "import ",
        "mode ",
        "once ",
        "output ",
        "separator ",
        "print ",
        "bail off",
        "--csv ",
        "t.a",
        "é",
        "\\",
        "\\7",
        "'",
        "\"",
        "`",
        "[",
        "]",
        "/*",
        "*/",
        "--",
        "(",
        ")",
        ",",
        ".",
        "-",
        ":p",
        "x'",
        "1e",
        " ",
        "BEGIN ",
        "END ",
        "CREATE TRIGGER ",
        "SAVEPOINT ",
        "RELEASE ",
        "ROLLBACK ",
        "PRAGMA ",
        "VACUUM ",
        "INTO ",
        "ATTACH ",
        " AS ",
        "WITH ",
        "INSERT INTO t VALUES(",
        "SELECT ",
        "a FROM t WHERE ",
        " GROUP BY ",
        " OVER ",
        " AND ",
        "rowid BETWEEN job_chunk_first() AND job_chunk_last()",
        "job_param(",
    ];
    let pieces = [&lines[..], &words].concat();
    let job = Fixture::gated("CREATE TABLE t (a); CREATE TABLE u (a)", "");
    for seed in 0..trials(150) {
        let script = noise(&mut Rng::with_seed(seed), &pieces, 14);
        job.edit(&script);
        let finished = job.run(&["check", "job.sql", "--db", "job.db", "--param", "p=1"]);
        assert_matches!(
            finished.status.code(),
            Some(0 | 2),
            "seed {seed}: {script:?}\n{finished:#?}"
        );
    }
}

#[test]
fn a_csv_file_is_read_as_the_csv_crate_reads_it_or_is_refused() {
    let job = Fixture::new(
        "CREATE TABLE t (x, y);\n.import --csv in.csv t\n.mode json\nSELECT * FROM t;",
    );
    let mut accepted = 0;
    for seed in 0..trials(150) {
        let mut random = Rng::with_seed(seed);
        let field = |random: &mut Rng| match random.u8(..8) {
            0 => noise(random, &["a", ",", "\"", "\n", "\r", "é"], 4),
            1..4 => format!("\"{}\"", noise(random, &["a", ",", "\"\"", "\n", "\r\n", "é"], 4)),
            _ => format!("b{}", noise(random, &["a", " ", "é", "\""], 3)),
        };
        let file: String = (0..3)
            .map(|_| {
                format!(
                    "{},{}{}",
                    field(&mut random),
                    field(&mut random),
                    ["\n", "\r\n", "\n\n"][random.usize(..3)]
                )
            })
            .collect();
        job.write("in.csv", &file);
        let finished = job.run(&["run", "job.sql"]);
        if finished.status.success() {
            let mut reader = csv::ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .from_reader(file.as_bytes());
            let rows = reader.records().map(Result::unwrap).filter(|row| row.len() > 1);
            let expected: Vec<_> =
                rows.map(|row| serde_json::json!({"x": row[0], "y": row[1]})).collect();
            assert_eq!(
                serde_json::from_str::<Vec<serde_json::Value>>(&finished.stdout)
                    .unwrap_or_default(),
                expected,
                "seed {seed}: {file:?}"
            );
            accepted += 1;
        } else {
            finished.exits(1).says("in.csv:");
        }
    }
    assert!(accepted > trials(150) / 3);
}

#[test]
fn a_script_is_cut_where_sqlite_cuts_it_however_it_is_laid_out() {
    let traps = [
        ";",
        "--",
        "/* ",
        "\n",
        "\n.print x\n",
        "\n-- jobend: on end\n",
        "\n#",
        "END;",
        ":p",
        "?",
        "é",
        "[",
        "`",
        "\"",
    ];
    let statements = [
        "INSERT INTO t VALUES ( 1 , TEXT )",
        "INSERT INTO t VALUES ( - 2.5e-1 , x'3b' )",
        "INSERT INTO t SELECT 7 - - 1 / 2 , TEXT AS [;'] ",
        "UPDATE t SET \"b\" = CASE WHEN a > 0 THEN TEXT END",
        "BEGIN ; DELETE FROM t WHERE rowid % 3 = 0 ; END",
        "SAVEPOINT s ; DELETE FROM t ; ROLLBACK TO s ; RELEASE s",
        "CREATE TABLE IF NOT EXISTS u AS SELECT TEXT AS `;`",
        "CREATE TRIGGER IF NOT EXISTS g AFTER DELETE ON t BEGIN SELECT CASE 1 WHEN 1 THEN 2 END ; INSERT INTO t VALUES ( 0 , TEXT ) ; END",
    ];
    for seed in 0..trials(60) {
        let mut random = Rng::with_seed(seed);
        let mut script = "CREATE TABLE t (a, b);".to_owned();
        for _ in 0..8 {
            let statement = format!("{} ;", statements[random.usize(..statements.len())]);
            for word in statement.split_whitespace() {
                let trap = noise(&mut random, &traps, 4);
                script += &word.replace("TEXT", &format!("'{trap}''s'"));
                script += &match random.u8(..8) {
                    0 => format!("/* ' {trap} */"),
                    1 => format!(" -- ' {}\n", trap.replace('\n', " ")),
                    2 => "\n\t".into(),
                    _ => " ".into(),
                };
            }
        }
        let expected = rusqlite::Connection::open_in_memory().unwrap();
        expected.execute_batch(&script).unwrap();
        let job = Fixture::new(&script.replace('\n', ["\n", "\r\n"][random.usize(..2)]));
        let finished = job.go(&[]);
        assert!(finished.status.success(), "seed {seed}: {script:?}\n{finished:#?}");
        assert_eq!(crate::contents(&job.open("job.db")), crate::contents(&expected), "seed {seed}");
    }
}
