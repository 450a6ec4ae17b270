// The declarations must fit better-sqlite3's own.
import Database from "better-sqlite3";
import { JobEnded, cleanup, load, run } from "jobend";

const db: Database.Database = load(new Database(":memory:"));
try {
  const changes: number = run(db, () => db.prepare("CREATE TABLE t (x)").run().changes);
  console.log(changes);
} catch (error) {
  if (error instanceof JobEnded && cleanup(db)) console.log(error.sqlstate, error.reason);
}
