//! TPC-H data from tpchgen, as CSV files or a SQLite database.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use tpchgen::{csv, generators};

/// Each table's columns, in types that both engines know.
pub const TABLES: [(&str, &str); 8] = [
    ("region", "r_regionkey BIGINT, r_name VARCHAR, r_comment VARCHAR"),
    ("nation", "n_nationkey BIGINT, n_name VARCHAR, n_regionkey BIGINT, n_comment VARCHAR"),
    (
        "supplier",
        "s_suppkey BIGINT, s_name VARCHAR, s_address VARCHAR, s_nationkey BIGINT, s_phone VARCHAR, \
         s_acctbal DECIMAL(15,2), s_comment VARCHAR",
    ),
    (
        "customer",
        "c_custkey BIGINT, c_name VARCHAR, c_address VARCHAR, c_nationkey BIGINT, c_phone VARCHAR, \
         c_acctbal DECIMAL(15,2), c_mktsegment VARCHAR, c_comment VARCHAR",
    ),
    (
        "part",
        "p_partkey BIGINT, p_name VARCHAR, p_mfgr VARCHAR, p_brand VARCHAR, p_type VARCHAR, p_size INT, \
         p_container VARCHAR, p_retailprice DECIMAL(15,2), p_comment VARCHAR",
    ),
    (
        "partsupp",
        "ps_partkey BIGINT, ps_suppkey BIGINT, ps_availqty INT, ps_supplycost DECIMAL(15,2), ps_comment VARCHAR",
    ),
    (
        "orders",
        "o_orderkey BIGINT, o_custkey BIGINT, o_orderstatus VARCHAR, o_totalprice DECIMAL(15,2), \
         o_orderdate DATE, o_orderpriority VARCHAR, o_clerk VARCHAR, o_shippriority INT, o_comment VARCHAR",
    ),
    (
        "lineitem",
        "l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT, l_quantity DECIMAL(15,2), \
         l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), l_returnflag VARCHAR, \
         l_linestatus VARCHAR, l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, l_shipinstruct VARCHAR, \
         l_shipmode VARCHAR, l_comment VARCHAR",
    ),
];

pub fn columns(table: &str) -> &'static str {
    TABLES.iter().find(|(name, _)| *name == table).unwrap().1
}

/// Where the benchmarks keep their Parquet files between runs.
pub fn cache(scale: f64) -> PathBuf {
    let home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    cache.join(format!("jobend/tpch-parquet-{scale}"))
}

/// Writes `<dir>/<table>.csv`, with a header.
pub fn write_csv(dir: &Path, table: &str, scale: f64) {
    fs::create_dir_all(dir).unwrap();
    let path = dir.join(format!("{table}.csv"));
    macro_rules! write_table {
        ($generator:ident, $row:ident) => {
            write_lines(
                &path,
                csv::$row::header(),
                generators::$generator::new(scale, 1, 1).iter().map(csv::$row::new),
            )
        };
    }
    match table {
        "region" => write_table!(RegionGenerator, RegionCsv),
        "nation" => write_table!(NationGenerator, NationCsv),
        "supplier" => write_table!(SupplierGenerator, SupplierCsv),
        "customer" => write_table!(CustomerGenerator, CustomerCsv),
        "part" => write_table!(PartGenerator, PartCsv),
        "partsupp" => write_table!(PartSuppGenerator, PartSuppCsv),
        "orders" => write_table!(OrderGenerator, OrderCsv),
        "lineitem" => write_table!(LineItemGenerator, LineItemCsv),
        other => panic!("TPC-H has no table {other}"),
    }
}

fn write_lines(path: &Path, header: &str, rows: impl Iterator<Item = impl Display>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    writeln!(file, "{header}").unwrap();
    rows.for_each(|row| writeln!(file, "{row}").unwrap());
    file.flush().unwrap();
}

/// Creates these tables in a SQLite database, with no indexes.
#[cfg(feature = "cli")]
pub fn write_sqlite(path: &Path, tables: &[&str], scale: f64) {
    let scratch = tempfile::tempdir().unwrap();
    let mut db = rusqlite::Connection::open(path).unwrap();
    let db = db.transaction().unwrap();
    for table in tables {
        write_csv(scratch.path(), table, scale);
        db.execute_batch(&format!("CREATE TABLE {table} ({})", columns(table))).unwrap();
        let mut rows =
            ::csv::Reader::from_path(scratch.path().join(format!("{table}.csv"))).unwrap();
        let marks = vec!["?"; rows.headers().unwrap().len()].join(",");
        let mut insert = db.prepare(&format!("INSERT INTO {table} VALUES ({marks})")).unwrap();
        for row in rows.records() {
            insert.execute(rusqlite::params_from_iter(&row.unwrap())).unwrap();
        }
    }
    db.commit().unwrap();
}
