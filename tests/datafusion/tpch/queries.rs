//! TPC-H for DataFusion: tables as Parquet files, and the 22 queries. The benchmark uses it too.

use std::fs;
use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use crate::support::tpch::{TABLES, write_csv};

/// The specification's values for validation, and its limit on rows.
const PARAMETERS: [(&[&str], Option<u32>); 22] = [
    (&["90"], None),
    (&["15", "BRASS", "EUROPE"], Some(100)),
    (&["BUILDING", "1995-03-15"], Some(10)),
    (&["1993-07-01"], None),
    (&["ASIA", "1994-01-01"], None),
    (&["1994-01-01", "0.06", "24"], None),
    (&["FRANCE", "GERMANY"], None),
    (&["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"], None),
    (&["green"], None),
    (&["1993-10-01"], Some(20)),
    (&["GERMANY", "0.0001"], None),
    (&["MAIL", "SHIP", "1994-01-01"], None),
    (&["special", "requests"], None),
    (&["1995-09-01"], None),
    (&["1996-01-01"], None),
    (&["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"], None),
    (&["Brand#23", "MED BOX"], None),
    (&["300"], Some(100)),
    (&["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"], None),
    (&["forest", "1994-01-01", "CANADA"], None),
    (&["SAUDI ARABIA"], Some(100)),
    (&["13", "31", "23", "29", "30", "18", "17"], None),
];

/// Query `number` as one statement.
pub fn query(number: usize) -> String {
    let (parameters, limit) = PARAMETERS[number - 1];
    let mut sql =
        tpchgen::q_and_a::queries::query(number as i32).unwrap().replace("day (3)", "day");
    for (index, value) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    let sql = match sql.replace(":s", "").split(';').collect::<Vec<_>>()[..] {
        [view, select, _drop, _] => {
            let view = view.replacen("create view", "with", 1).replacen(") as", ") as (", 1);
            format!("{view}) {select}")
        }
        ref statements => statements[0].to_owned(),
    };
    limit.map_or(sql.clone(), |rows| format!("{sql} limit {rows}"))
}

/// Writes `<dir>/<table>.parquet` for each table that is not there yet.
pub async fn generate(dir: &Path, scale: f64) -> Result<()> {
    let context = SessionContext::new();
    // The quickest codec in common use, and the same for every engine that reads the files.
    context.sql("SET datafusion.execution.parquet.compression = 'snappy'").await?;
    context.sql("SET datafusion.execution.target_partitions = 1").await?;
    fs::create_dir_all(dir)?;
    for (table, columns) in TABLES {
        let file = dir.join(format!("{table}.parquet"));
        if !file.exists() {
            let scratch = tempfile::tempdir_in(dir)?;
            write_csv(scratch.path(), table, scale);
            let (from, to) = (scratch.path().display(), file.display());
            let columns = columns.replace(", ", " NOT NULL, ") + " NOT NULL";
            let source = format!("{table} ({columns}) STORED AS CSV LOCATION '{from}/{table}.csv'");
            context.sql(&format!("CREATE EXTERNAL TABLE {source}")).await?;
            let options = "OPTIONS (max_row_group_size 122880)";
            context.sql(&format!("COPY {table} TO '{to}' {options}")).await?.collect().await?;
        }
    }
    Ok(())
}

pub async fn register(context: &SessionContext, dir: &Path) -> Result<()> {
    // Otherwise 0.06 + 0.01 is a float just below 0.07, and query 6 loses rows.
    context.sql("SET datafusion.sql_parser.parse_float_as_decimal = true").await?;
    for (table, _) in TABLES {
        let file = dir.join(format!("{table}.parquet"));
        context.register_parquet(table, file.to_string_lossy(), Default::default()).await?;
    }
    Ok(())
}

pub fn to_text(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let text = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect()
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| text(batch, row)))
        .collect()
}
