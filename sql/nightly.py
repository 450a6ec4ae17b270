"""A load that is safe to stop at any moment: `python nightly.py shop.db 2026-03-01 1000000`."""

import sys

import jobend

database, day, sales = sys.argv[1], sys.argv[2], int(sys.argv[3])
db = jobend.connect(database)

SCHEMA = """
    CREATE TABLE IF NOT EXISTS sale (day, item, amount);
    CREATE TABLE IF NOT EXISTS total (day, item, amount);
"""
LOAD = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?)
    INSERT INTO sale SELECT ?, i % 100, i % 7 FROM n
"""
SUM = "INSERT INTO total SELECT day, item, sum(amount) FROM sale WHERE day = ? GROUP BY day, item"

with jobend.job("nightly", db, key=day) as job:
    job.step("schema", SCHEMA)
    job.step("load", LOAD, (sales, day))
    job.step("sum", SUM, (day,))
