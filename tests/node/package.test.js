"use strict";

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { test } = require("node:test");
const jobend = require("jobend");

const ENDLESS = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i <> 5000 OR announce())
  SELECT max(i) FROM n`;

/** Opens a database with the driver that `DRIVER` names. */
function open({ bigInts = false } = {}) {
  const driver = require(process.env.DRIVER);
  if (driver.Database) return new driver.Database(":memory:", { allowExtension: true, readBigInts: bigInts });
  return driver(":memory:").defaultSafeIntegers(bigInts);
}

/** Runs `program(db, jobend, ENDLESS)` in a child, and sends SIGTERM once its SQL is under way. */
async function terminate(program, options = {}) {
  const source = `
    const jobend = require("jobend");
    ${open}
    const db = jobend.load(open(${JSON.stringify(options)}));
    db.function("announce", () => require("node:fs").writeSync(1, "running\\n"));
    db.exec("CREATE TABLE t (x); INSERT INTO t VALUES ('old')");
    (${program})(db, jobend, ${JSON.stringify(ENDLESS)});`;
  const child = spawn(process.execPath, ["-e", source], { timeout: 120_000, killSignal: "SIGKILL" });
  let output = "";
  child.stdout.once("data", () => child.kill("SIGTERM")).on("data", (text) => (output += text));
  const [code] = await once(child, "close");
  return { code, lines: output.trim().split("\n").slice(1) };
}

test("SIGTERM rolls a transaction back, and the clean-up writes", async () => {
  const { code, lines } = await terminate((db, jobend, endless) => {
    try {
      const refill = `DELETE FROM t; INSERT INTO t ${endless}`;
      jobend.run(db, db.transaction?.(() => db.exec(refill)) ?? (() => db.exec(`BEGIN; ${refill}; COMMIT`)));
    } catch (error) {
      console.log(error instanceof jobend.JobEnded, error.sqlstate, error.reason);
      jobend.cleanup(db);
      db.exec("INSERT INTO t VALUES ('saved')");
      console.log(db.prepare("SELECT x FROM t").all().map(({ x }) => x).join());
    }
  });
  assert.deepEqual(lines, ["true 38E00 signal", "old,saved"]);
  assert.equal(code, 75);
});

test("async work is translated too", async () => {
  const { code, lines } = await terminate((db, jobend, endless) => {
    const work = async () => db.exec(await endless);
    jobend.run(db, work).catch((error) => console.log(error.message));
  });
  assert.deepEqual(lines, ["SQLSTATE 38E00: controlled end requested (signal)"]);
  assert.equal(code, 75);
});

test("only a pending end makes a JobEnded", () => {
  const db = open();
  db.loadExtension(jobend.getLoadablePath());
  const failure = (sql) => {
    try {
      db.exec(sql);
    } catch (error) {
      const { name, sqlstate } = jobend.translate(db, error);
      return [name, sqlstate];
    }
  };
  assert.deepEqual(failure("SELECT raise_error('75001', 'short')"), ["SqlError", "75001"]);
  assert.deepEqual(failure("SELECT raise_error('38E00', 'mine')"), ["SqlError", "38E00"]);
  assert.deepEqual(failure("SELECT missing"), [process.env.DRIVER === "node:sqlite" ? "Error" : "SqliteError", undefined]);
  assert.equal(jobend.cleanup(db), false);
});

test("a stop exits with 75 when it is not caught", async () => {
  const { code } = await terminate((db, jobend, endless) => jobend.run(db, () => db.exec(endless)));
  assert.equal(code, 75);
});

test("a stop exits with 75 when the work swallows it, with BigInts too", async () => {
  const swallow = (db, jobend, endless) => {
    jobend.run(db, () => {
      try {
        db.exec(endless);
      } catch {
        console.log(jobend.cleanup(db));
      }
    });
  };
  const { code, lines } = await terminate(swallow, { bigInts: true });
  assert.deepEqual([code, lines], [75, ["true"]]);
});

test("a stop exits with 75 when the work swallows it and closes the database", async () => {
  const { code } = await terminate((db, jobend, endless) => {
    jobend.run(db, () => {
      try {
        db.exec(endless);
      } catch {
        db.close();
      }
    });
  });
  assert.equal(code, 75);
});

test("a stop is a JobEnded although the database is closed on its way out", async () => {
  const { code, lines } = await terminate((db, jobend, endless) => {
    const work = async () => {
      try {
        db.exec(endless);
      } finally {
        db[Symbol.dispose in db ? Symbol.dispose : "close"]();
      }
    };
    jobend.run(db, work).catch((error) => console.log(error.name, error.reason));
  });
  assert.deepEqual([code, lines], [75, ["JobEnded signal"]]);
});

test("a ROLLBACK that comes too late does not hide the stop", async () => {
  const { code, lines } = await terminate((db, jobend, endless) => {
    const work = async () => {
      try {
        db.exec(`BEGIN; INSERT INTO t ${endless}; COMMIT`);
      } catch (error) {
        db.exec("ROLLBACK");
        throw error;
      }
    };
    jobend.run(db, work).catch((error) => console.log(error.name));
  });
  assert.deepEqual([code, lines], [75, ["JobEnded"]]);
});

test("a transaction that is stopped in a read is rolled back, and the clean-up writes", async () => {
  const { code, lines } = await terminate((db, jobend, endless) => {
    try {
      jobend.run(db, () => db.exec(`BEGIN; DELETE FROM t; ${endless}; COMMIT`));
    } catch {
      jobend.cleanup(db);
      db.exec("INSERT INTO t VALUES ('saved')");
      console.log(db.prepare("SELECT group_concat(x) AS kept FROM t").get().kept);
    }
  });
  assert.deepEqual([code, lines], [75, ["old,saved"]]);
});

test("work that closes its database with no end pending succeeds", () => {
  const db = jobend.load(open());
  jobend.run(db, () => db.close());
  assert.throws(() => db.exec("SELECT 1"), /not open/);
  assert.equal(process.exitCode, undefined);
});

test("a check that stops on another connection is a JobEnded too", async () => {
  const { code, lines } = await terminate((db, jobend, endless) => {
    const other = jobend.load(open());
    const work = async () => {
      try {
        db.exec(endless);
      } catch {
        db.exec("SELECT check_job_end()");
      }
    };
    jobend.run(other, work).catch((error) => console.log(error.name));
  });
  assert.deepEqual([code, lines], [75, ["JobEnded"]]);
});
