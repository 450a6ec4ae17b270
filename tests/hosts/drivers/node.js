// better-sqlite3 as a host. `../host.rs` describes the commands.
"use strict";

const { writeSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { Worker, isMainThread, workerData } = require("node:worker_threads");
const Database = require("better-sqlite3");

const db = new Database(process.env.DATABASE, { timeout: 60_000 });
db.loadExtension(process.env.EXTENSION);
// Without this, better-sqlite3 refuses a write while a cursor is open.
db.unsafeMode();

let called = false;
let outer;

const print = (value) => writeSync(1, `${value ?? ""}\n`);

function rows(sql) {
  const statement = db.prepare(sql);
  if (statement.reader) return statement.pluck().iterate();
  statement.run();
  return [];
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
  ".atomically": db.transaction((statements) => db.exec(statements)),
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
    const run = () => new Promise((done) => new Worker(__filename, { workerData: sql }).on("exit", done));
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
