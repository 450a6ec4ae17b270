-- What a downtime cost: for each job and cause, the slots that were due and did not run.
--   jobend run sql/downtime_report.sql --param from=2026-11-02T06:00+01:00 --param to=2026-11-02T18:00+01:00
-- Slots that a calendar rules out are not in missed_runs().
SELECT missed.name AS job,
       missed.cause,
       count(*) AS slots,
       min(missed.due) AS first_due,
       max(missed.due) AS last_due,
       max(attempt.message) AS an_error
FROM missed_runs(job_param('from'), job_param('to', NULL)) AS missed
LEFT JOIN (SELECT DISTINCT run, message FROM job_runs() WHERE message IS NOT NULL) AS attempt ON attempt.run = missed.run
GROUP BY missed.name, missed.cause
ORDER BY first_due, job;
