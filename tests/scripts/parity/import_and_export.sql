.bail on
.timeout 1000
.import --csv people.csv person
CREATE TABLE visit (person INTEGER, cost REAL, note TEXT);
.mode tabs
.import --skip 1 visits.tsv visit
.mode list
.separator ";"
.once semicolons.txt
SELECT * FROM visit;
.mode csv
.once bare.csv
SELECT * FROM person;
.headers on
.once joined.csv
SELECT name, sum(cost) AS "total cost", NULL AS none, '' AS empty FROM person JOIN visit ON id = person GROUP BY 1;
.once nothing.csv
SELECT * FROM visit WHERE 0;
.once two.csv
SELECT 1 AS a; SELECT 2 AS b;
SELECT 'back on stdout' AS place;
