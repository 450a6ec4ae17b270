-- Started by controller.sh: the regions that have ever reported.

-- jobend: step regions
CREATE TEMP TABLE raw (region TEXT, amount REAL);
.import --csv --skip 1 --schema temp today.csv raw
CREATE TABLE IF NOT EXISTS region (name TEXT PRIMARY KEY);
INSERT OR IGNORE INTO region SELECT region FROM raw;
