-- Started by controller.sh: the day's total.

-- jobend: step total
CREATE TEMP TABLE raw (region TEXT, amount REAL);
.import --csv --skip 1 --schema temp today.csv raw
SELECT raise_error('22003', 'a negative amount in ' || region) FROM raw WHERE amount < 0;
CREATE TABLE IF NOT EXISTS total (day TEXT PRIMARY KEY, amount REAL);
INSERT INTO total SELECT job_param('key'), sum(amount) FROM raw;
