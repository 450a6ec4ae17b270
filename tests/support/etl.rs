//! A TPC-H ETL job for SQLite: load, stage, join, aggregate, index and export.

use std::path::Path;

use super::tpch;

pub fn write_inputs(dir: &Path, scale: f64) {
    for table in ["lineitem", "orders", "customer"] {
        tpch::write_csv(&dir.join("in"), table, scale);
    }
}

/// With `chunk`, such as `every 500` or nothing, it is for `jobend run`; without, for any host.
pub fn script(chunk: Option<&str>) -> String {
    let load = |table| {
        format!(
            "CREATE TABLE {table} ({});\n.import --csv --skip 1 in/{table}.csv {table}\n",
            tpch::columns(table)
        )
    };
    let (directive, bounds) = chunk.map_or_else(Default::default, |size| {
        (
            format!("-- jobend: chunk lineitem.rowid {size}"),
            "AND lineitem.rowid BETWEEN job_chunk_first() AND job_chunk_last()",
        )
    });
    let (lineitem, orders, customer) = (load("lineitem"), load("orders"), load("customer"));
    format!(
        "-- jobend: step load lineitem
{lineitem}
-- jobend: step load orders
{orders}{customer}
-- jobend: step stage
CREATE TEMP TABLE buyer (orderkey INTEGER PRIMARY KEY, segment TEXT, ordered DATE);
INSERT INTO buyer SELECT o_orderkey, c_mktsegment, o_orderdate FROM orders CROSS JOIN customer ON c_custkey = o_custkey;
CREATE TABLE fact (orderkey INTEGER, line INTEGER, segment TEXT, month TEXT, cents INTEGER);

-- jobend: step fact
{directive}
INSERT INTO fact
SELECT l_orderkey, l_linenumber, segment, substr(ordered, 1, 7), CAST(l_extendedprice * (1 - l_discount) * 100 AS INTEGER)
FROM lineitem CROSS JOIN buyer ON orderkey = l_orderkey
WHERE l_quantity > 1 {bounds};

-- jobend: step aggregate
CREATE TABLE monthly AS SELECT segment, month, count(*) AS lines, sum(cents) AS cents FROM fact GROUP BY 1, 2;

-- jobend: step index
CREATE INDEX fact_by_month ON fact (month);

-- jobend: step export
.mode csv
.headers on
.once monthly.csv
SELECT * FROM monthly;
"
    )
}
