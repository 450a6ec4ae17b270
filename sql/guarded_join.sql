-- A join of a million million pairs, which knows nothing of ends. It runs on both engines.
--   timeout --preserve-status 1 jobend run sql/guarded_join.sql
SELECT count(*) AS pairs
FROM generate_series(1, 1000000) AS a, generate_series(1, 1000000) AS b
WHERE (a.value + b.value) % 1000003 = 7;

-- jobend: on end
SELECT job_end_reason() AS reason, job_end_mode() AS mode;
