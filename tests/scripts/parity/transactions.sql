# A comment in the shell's own style
PRAGMA foreign_keys = ON;
CREATE TABLE parent (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT);
CREATE TABLE child (parent REFERENCES parent ON DELETE CASCADE, size);
CREATE TRIGGER adopt AFTER INSERT ON parent BEGIN
  INSERT INTO child VALUES (new.id, length(new.name));
END;
BEGIN;
INSERT INTO parent (name) SELECT printf('%.*c', value, 'x') FROM generate_series(1, 9, 2);
COMMIT;
SELECT changes(), total_changes(), last_insert_rowid();
BEGIN; DELETE FROM parent; ROLLBACK;
DELETE FROM parent WHERE id = 2;
SELECT changes(), floor(sqrt(sum(size))), pow(2, 3), log(1000) > 2.9, mod(7, 2), ceil(-1.5), trunc(7), ln(-1) FROM child;
SELECT (SELECT count(*) FROM generate_series(1, 0)), (SELECT group_concat(value) FROM generate_series(-3, 9, 4));
CREATE TEMP TABLE note AS SELECT 'kept' AS text;
.read included.txt
.shell echo from the shell > shell.txt
VACUUM;
