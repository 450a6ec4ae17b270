// The declarations must fit the drivers' own.
import { DatabaseSync } from "node:sqlite";
import Database from "better-sqlite3";
import { JobEnded, cleanup, load, run } from "jobend";

const db: Database.Database = load(new Database(":memory:"));
load(new DatabaseSync(":memory:", { allowExtension: true })).close();
try {
  const changes: number = run(db, () => db.prepare("CREATE TABLE t (x)").run().changes);
  console.log(changes);
} catch (error) {
  if (error instanceof JobEnded && cleanup(db)) console.log(error.sqlstate, error.reason);
}
