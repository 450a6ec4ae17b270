-- A small ETL job that makes its own data. Stop it at any moment, and the same command resumes.
--   jobend run sql/nightly.sql --db shop.db --time-limit 0.5s

-- jobend: step schema
DROP TABLE IF EXISTS day;
DROP TABLE IF EXISTS incoming;
CREATE TABLE day (id INTEGER PRIMARY KEY, date TEXT);
CREATE TABLE incoming (day INTEGER, shop INTEGER, cents INTEGER);
INSERT INTO day SELECT value, date('2026-01-01', (value - 1) || ' days') FROM generate_series(1, 365);

-- jobend: step load
-- jobend: chunk day.id every 10
INSERT INTO incoming
SELECT day.id, n.value % 50, (day.id * 7919 + n.value * 104729) % 10000
FROM day CROSS JOIN generate_series(1, CAST(job_param('sales_a_day', 20000) AS INTEGER)) AS n
WHERE day.id BETWEEN job_chunk_first() AND job_chunk_last();

-- jobend: step summarize
-- Readers see the last run's sales until this step commits.
DROP TABLE IF EXISTS sale;
ALTER TABLE incoming RENAME TO sale;
DROP TABLE IF EXISTS quarter;
CREATE TABLE quarter AS
SELECT (strftime('%m', date) + 2) / 3 AS quarter, sum(sales) AS sales, sum(cents) / 100 AS revenue
FROM (SELECT day, count(*) AS sales, sum(cents) AS cents FROM sale GROUP BY day) AS daily
JOIN day ON day.id = daily.day
GROUP BY 1;

-- jobend: step report
SELECT * FROM quarter;

-- jobend: on end
CREATE TABLE IF NOT EXISTS audit (at TEXT, reason TEXT);
INSERT INTO audit VALUES (datetime('now'), job_end_reason());
