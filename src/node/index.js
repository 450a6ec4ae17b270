"use strict";

const { existsSync } = require("node:fs");
const { join } = require("node:path");

/** @typedef {import("./index").Database} Database */

const JOB_ENDED = "38E00";
const ENDED = 75;
const MARKER = /SQLSTATE ([0-9A-Z]{5}): /;
/** What SQLite reports when the guard stops a statement, cuts a lock wait or vetoes a commit. */
const GUARD_CODES = ["SQLITE_INTERRUPT", "SQLITE_BUSY", "SQLITE_CONSTRAINT_COMMITHOOK"];

class SqlError extends Error {
  name = "SqlError";

  /** @param {string} message @param {string} sqlstate @param {unknown} cause */
  constructor(message, sqlstate, cause) {
    super(message, { cause });
    this.sqlstate = sqlstate;
  }
}

class JobEnded extends SqlError {
  name = "JobEnded";
  exitCode = ENDED;

  /** @param {string} message @param {string} reason @param {unknown} cause */
  constructor(message, reason, cause) {
    super(message, JOB_ENDED, cause);
    this.reason = reason;
  }
}

function getLoadablePath() {
  const platform = `${process.platform}-${process.arch}`;
  const name = process.platform === "darwin" ? "libjobend.dylib" : "libjobend.so";
  const path = join(__dirname, "lib", platform, name);
  if (!existsSync(path)) throw new Error(`this package of jobend has no extension for ${platform}`);
  return path;
}

/** @template {Database} T @param {T} db */
function load(db) {
  db.loadExtension(getLoadablePath());
  return db;
}

/** @param {Database} db @param {string} expression */
function value(db, expression) {
  return db.prepare(`SELECT ${expression}`).pluck().safeIntegers(false).get();
}

/** @param {Database} db @param {unknown} error */
function translate(db, error) {
  if (!(error instanceof Error) || error instanceof SqlError) return error;
  const marked = MARKER.exec(error.message)?.[1];
  const mayBeGuard = "code" in error && GUARD_CODES.includes(String(error.code));
  const sqlstate = marked ?? (mayBeGuard && db.open ? value(db, "job_sqlstate()") : null);
  const reason = sqlstate === JOB_ENDED && db.open ? value(db, "job_end_reason()") : null;
  if (typeof reason === "string") {
    const stop = () => `SQLSTATE ${JOB_ENDED}: ${value(db, "job_end_mode()")} end requested (${reason})`;
    return new JobEnded(marked ? error.message : stop(), reason, error);
  }
  return marked ? new SqlError(error.message, marked, error) : error;
}

/** Node exits with 1 for any uncaught error, unless a listener of `exit` says otherwise.
 * @param {unknown} error */
function keepExitCode(error) {
  if (error instanceof JobEnded) process.once("exit", () => (process.exitCode = ENDED));
}

/** @template T @param {Database} db @param {() => T} work @returns {T} */
function run(db, work) {
  value(db, "job_listen()");
  process.off("uncaughtExceptionMonitor", keepExitCode).on("uncaughtExceptionMonitor", keepExitCode);
  /** @param {unknown} error @returns {never} */
  const fail = (error) => {
    const translated = translate(db, error);
    if (translated instanceof JobEnded) process.exitCode = ENDED;
    throw translated;
  };
  /** Work that has caught its stop did not finish. @template R @param {R} result */
  const finish = (result) => {
    const wasStopped = `CASE job_sqlstate() WHEN '${JOB_ENDED}' THEN is_job_ending() END`;
    if (db.open && value(db, wasStopped)) process.exitCode = ENDED;
    return result;
  };
  try {
    const result = work();
    return result instanceof Promise ? /** @type {T} */ (result.then(finish, fail)) : finish(result);
  } catch (error) {
    return fail(error);
  }
}

/** @param {Database} db */
function cleanup(db) {
  // better-sqlite3 sends no ROLLBACK for a transaction that SQLite has rolled back by itself.
  if (!db.inTransaction) db.exec("BEGIN; ROLLBACK");
  return value(db, "job_cleanup()") === 1;
}

module.exports = { JobEnded, SqlError, cleanup, getLoadablePath, load, run, translate };
