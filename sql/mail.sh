#!/bin/sh
# Mails the record of a run that did not complete.
#   jobend run nightly.sql --db shop.db --notify 'sh sql/mail.sh ops@example.org'
set -eu
[ "$JOBEND_RUN_STATE" = completed ] || mail -s "jobend: a run is $JOBEND_RUN_STATE" "$1"
