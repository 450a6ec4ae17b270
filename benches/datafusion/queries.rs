//! The queries that are stopped. Each returns few rows, so that no transfer of results is measured.

pub struct Query {
    pub name: &'static str,
    pub sql: String,
    /// It runs for minutes on at least one engine, so only its beginning is sampled.
    pub is_endless: bool,
}

/// The guard was tuned on the first eight. The next eight were written beforehand and held out.
pub const TUNED: usize = 8;
/// The queries after these were picked for their stretches that no check can enter.
pub const COMPARED: usize = 16;

pub fn all() -> Vec<Query> {
    let query = |name, is_endless, sql: &str| Query {
        name,
        sql: sql.split_whitespace().collect::<Vec<_>>().join(" "),
        is_endless,
    };
    let (finite, endless) =
        (|name, sql| query(name, false, sql), |name, sql| query(name, true, sql));
    let tpch = |name, number| query(name, false, &crate::tpch::query(number));
    vec![
        endless(
            "cross_join",
            "SELECT count(*) FROM orders, customer
             WHERE (o_orderkey + c_custkey) % 1000003 = 1000002 - c_nationkey",
        ),
        endless(
            "fanout_join",
            "SELECT count(*) FROM lineitem a JOIN lineitem b
             ON a.l_shipdate = b.l_shipdate AND a.l_partkey + b.l_suppkey < 20",
        ),
        finite(
            "group_by",
            "SELECT count(*), max(n), max(c) FROM (
               SELECT l_comment AS c, l_partkey, count(*) AS n FROM lineitem GROUP BY 1, 2) t",
        ),
        finite(
            "order_by",
            "SELECT l_comment, l_shipinstruct, l_orderkey, l_partkey, l_extendedprice FROM lineitem
             ORDER BY l_comment, l_orderkey OFFSET 6001200",
        ),
        finite(
            "window",
            "SELECT max(r), max(s) FROM (
               SELECT rank() OVER w AS r, sum(l_partkey) OVER w AS s FROM lineitem
               WINDOW w AS (PARTITION BY l_returnflag ORDER BY l_comment)) t",
        ),
        endless(
            "recursive_cte",
            "WITH RECURSIVE r(n) AS (
               SELECT CAST(1 AS BIGINT) AS n UNION ALL SELECT n + 1 FROM r WHERE n < 10000000000)
             SELECT max(n) FROM r",
        ),
        tpch("tpch_q18", 18),
        tpch("tpch_q21", 21),
        endless(
            "semi_join",
            "SELECT sum(a.l_partkey) FROM lineitem a
             WHERE EXISTS (SELECT 1 FROM lineitem b WHERE b.l_linenumber = a.l_linenumber)",
        ),
        endless(
            "moving_median",
            "SELECT max(m) FROM (SELECT median(o_custkey) OVER (
               ORDER BY o_orderkey ROWS BETWEEN 5000 PRECEDING AND UNBOUNDED FOLLOWING) AS m
             FROM orders) t",
        ),
        finite(
            "regexp",
            r"SELECT max(length(regexp_replace(c_comment, '(\w+) (\w+)', '\2 \1', 'g'))) FROM customer",
        ),
        finite(
            "count_distinct",
            "SELECT l_shipmode, count(DISTINCT l_orderkey), count(DISTINCT l_partkey)
             FROM lineitem GROUP BY 1",
        ),
        finite(
            "full_join",
            "SELECT count(*), max(o_comment), max(l_comment) FROM lineitem
             FULL JOIN orders ON l_orderkey = o_orderkey AND l_suppkey < o_custkey",
        ),
        finite(
            "unnest",
            "SELECT word, count(*) FROM (SELECT unnest(string_to_array(o_comment, ' ')) AS word FROM orders) t
             GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
        ),
        finite(
            "subquery",
            "SELECT count(*) FROM (SELECT median(l_extendedprice) AS m FROM lineitem GROUP BY l_partkey) t
             WHERE m > (SELECT avg(l_extendedprice) FROM lineitem)",
        ),
        tpch("tpch_q9", 9),
        finite("whole_median", "SELECT median(l_extendedprice) FROM lineitem"),
        finite(
            "sort_after_window",
            "SELECT l_partkey, count(*) OVER () FROM lineitem ORDER BY 1 OFFSET 6001200",
        ),
        finite(
            "filtered_window",
            "SELECT max(s) FROM (SELECT sum(o_custkey) FILTER (WHERE o_custkey > 9) OVER (
               ORDER BY o_orderkey ROWS BETWEEN 9 PRECEDING AND UNBOUNDED FOLLOWING) AS s
             FROM orders) t",
        ),
    ]
}
