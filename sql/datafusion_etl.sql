-- A daily load on DataFusion that can be stopped at any moment, and resumed by the same command:
--
--   jobend run sql/datafusion_etl.sql --engine datafusion --key 2027-01-02 \
--       --param day=2027-01-02 --param orders=50000000
--
-- It makes up its own orders, and writes to out/.

CREATE EXTERNAL TABLE ledger (region BIGINT, orders BIGINT, revenue BIGINT, day VARCHAR)
STORED AS CSV PARTITIONED BY (day) LOCATION 'out/ledger/';

-- A COPY replaces the earlier output, which stays whole until then.
-- jobend: step extract
COPY (
    SELECT value AS id, value % 4 AS region, value * 7919 % 1000 AS customer, value % 100 AS amount
    FROM generate_series(1, 1000000000)
    LIMIT :orders
) TO 'out/orders/' STORED AS PARQUET PARTITIONED BY (region);

CREATE EXTERNAL TABLE orders STORED AS PARQUET LOCATION 'out/orders/';

-- An INSERT adds files. These two outputs are published together, and only once.
-- jobend: step report
INSERT INTO ledger
SELECT CAST(region AS BIGINT), count(*), sum(amount), :day FROM orders GROUP BY region;

COPY (SELECT customer, sum(amount) AS revenue FROM orders GROUP BY customer ORDER BY 2 DESC, 1 LIMIT 10)
TO 'out/best-' || :day || '.json';

-- jobend: step totals
SELECT day, sum(orders) AS orders, sum(revenue) AS revenue FROM ledger GROUP BY day ORDER BY day;

-- jobend: on end
COPY (SELECT :day AS day, job_end_reason() AS reason) TO 'out/last-stop.csv';
