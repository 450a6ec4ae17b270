#!/bin/sh
# A controller: waits for the day's file, runs two jobs side by side, and reacts to a failure.
#   jobend exec --name sales --key 2026-11-02 -- sh sql/controller/controller.sh
# It reads in/DAY.csv, with the columns region and amount, and writes sales.db and regions.db.
set -eu
here=$(dirname "$0")
day=${JOBEND_KEY:?run me under jobend exec --key DAY}

# Detached jobs outlive their parent, so an end of the controller is passed on.
trap 'jobend end --wait totals; jobend end --wait regions; exit 75' TERM

jobend run --name sales-file --quiet --param file="in/$day.csv" >/dev/null <<'SQL'
SELECT wait_for_file(job_param('file'), '2h');
SQL
ln -sf "in/$day.csv" today.csv

totals=$(jobend run "$here/totals.sql" --db sales.db --key "$day" --subsystem etl --detach)
regions=$(jobend run "$here/regions.sql" --db regions.db --key "$day" --subsystem etl --detach)
jobend wait --run "$totals" --run "$regions" && exit 0
code=$?

# Under the controller's own name, this SQL joins the controller's run and writes to its log.
jobend run --name sales --quiet --param totals="$totals" --param regions="$regions" >/dev/null <<'SQL'
SELECT job_log('error', name || ' ' || state || ': ' || coalesce(message, 'no message')),
       job_set_info('needs attention', name)
FROM job_runs()
WHERE run IN (CAST(job_param('totals') AS INTEGER), CAST(job_param('regions') AS INTEGER))
  AND state <> 'completed';
SQL
exit "$code"
