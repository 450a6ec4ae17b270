-- A scan that checks for an end by itself, with a message of its own. It runs on both engines.
--   timeout --preserve-status 1 jobend run sql/guarded_scan.sql
-- The guard would stop it without the check, so this switches the guard off to show the check work.
SELECT job_config('guard', 'off') AS guard;

SELECT count(*) AS multiples
FROM generate_series(1, 1000000000000) AS n
WHERE CASE WHEN IsJobEnd() = '1' THEN raise_error('38E00', 'the scan was asked to end') ELSE 'OK' END = 'OK'
  AND n.value % 7 = 0;
