// better-sqlite3 or node:sqlite as a host, as the argument says. `../host.rs` describes the commands.
"use strict";

const { once } = require("node:events");
const { writeSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const driver = process.argv[2];
const { Database = require(driver) } = require(driver);
const db = new Database(process.env.DATABASE, { timeout: 60_000, allowExtension: true });
db.loadExtension(process.env.EXTENSION);
// Without this, better-sqlite3 refuses a write while a cursor is open.
db.unsafeMode?.();

let called = false;
let outer;

const print = (value) => writeSync(1, `${value ?? ""}\n`);

function rows(sql) {
  const statement = db.prepare(sql);
  const hasRows = statement.reader ?? statement.columns().length > 0;
  if (hasRows) return Iterator.from(statement.iterate()).map((row) => Object.values(row)[0]);
  statement.run();
  return [];
}

/** node:sqlite has no `transaction`. */
function atomically(statements) {
  db.exec("BEGIN");
  try {
    db.exec(`${statements}; COMMIT`);
  } finally {
    if (db.isTransaction) db.exec("ROLLBACK");
  }
}

function repeat(run) {
  let done = 0;
  try {
    for (; ; done++) run();
  } finally {
    print(done);
  }
}

const commands = {
  "": () => {},
  ".print": print,
  ".load": (path) => db.loadExtension(path),
  ".atomically": db.transaction?.((statements) => db.exec(statements)) ?? atomically,
  ".cached"(sql) {
    const statement = db.prepare(sql);
    repeat(() => statement.run());
  },
  ".fresh": (sql) => repeat(() => db.exec(sql)),
  ".cursor": (sql) => print((outer = rows(sql)).next().value),
  ".next": () => print(outer.next().value),
  ".each"(sql) {
    for (const row of outer) Array.of(row, ...rows(sql));
  },
  ".hook": () => process.on("SIGTERM", () => (called = true)),
  ".calls": () => print(Number(called)),
  ".threads"(sql) {
    const run = () => once(new Worker(__filename, { argv: [driver], workerData: sql }), "exit");
    return Promise.all([run(), run(), run(), run()]);
  },
  ".close": () => db.close(),
};

async function obey(line) {
  const [command, ...rest] = line.split(" ");
  try {
    if (command in commands) await commands[command](rest.join(" "));
    else for (const value of rows(line)) print(value);
  } catch (error) {
    print(`Error: ${error.message}`);
  }
}

async function main() {
  if (!isMainThread) return obey(workerData);
  for await (const line of createInterface({ input: process.stdin })) await obey(line);
}

main();
