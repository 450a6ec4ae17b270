-- Moves work from an inbox to an archive, a batch a second, until the job is told to end.
--   jobend run sql/round_the_clock.sql --db queue.db --repeat 1s

-- jobend: step move
CREATE TABLE IF NOT EXISTS inbox (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT);
CREATE TABLE IF NOT EXISTS archive (id INTEGER PRIMARY KEY, body TEXT, moved_at TEXT);
INSERT INTO archive SELECT id, body, datetime('now') FROM inbox ORDER BY id LIMIT 1000;
DELETE FROM inbox WHERE id IN (SELECT id FROM inbox ORDER BY id LIMIT 1000);

-- jobend: on end
CREATE TABLE IF NOT EXISTS shutdown (at TEXT, reason TEXT);
INSERT INTO shutdown VALUES (datetime('now'), job_end_reason());
