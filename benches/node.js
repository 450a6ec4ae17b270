// The Node.js processes that `python.py` measures.
"use strict";

const { writeSync } = require("node:fs");
const Database = require("better-sqlite3");
const jobend = require("jobend");

const [task, file, ...queries] = process.argv.slice(2);
const guarded = jobend.load(new Database(file));

if (task === "stop") {
  const statement = guarded.prepare(queries[0]);
  try {
    jobend.run(guarded, () => {
      writeSync(1, "\n");
      statement.get();
    });
  } catch (error) {
    if (!(error instanceof jobend.JobEnded)) throw error;
    writeSync(1, `${process.hrtime.bigint()}\n`);
  }
} else {
  const plain = new Database(file);
  // This calls getppid, at which callgrind writes a count.
  const mark = () => process.ppid;
  for (const sql of queries) {
    for (const db of [plain, guarded]) {
      const statement = db.prepare(sql);
      statement.get();
      mark();
      statement.get();
      mark();
    }
  }
}
