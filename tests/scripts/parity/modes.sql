CREATE TABLE t (word TEXT, other TEXT);
INSERT INTO t VALUES ('plain', 'it''s'), ('two words', NULL);
.output modes.txt
.print "a heading"  "and\ttab"
SELECT * FROM t;
.headers on
.mode list
.separator " | " ";\n"
SELECT * FROM t;
.mode quote
SELECT *, 1, 2.5 FROM t;
.mode json
SELECT *, 1 AS n FROM t;
.mode ascii
SELECT * FROM t;
.mode table
SELECT * FROM t;
.mode markdown
SELECT * FROM t;
.headers off
.mode insert copy
SELECT *, 1 FROM t;
.output stdout
.mode list
SELECT count(*) FROM t;
