"use strict";

const { existsSync } = require("node:fs");
const { join } = require("node:path");

/** @typedef {import("./index").Database} Database */

const JOB_ENDED = "38E00";
const ENDED = 75;
const MARKER = /SQLSTATE ([0-9A-Z]{5}): /;
/** What SQLite reports when the guard stops a statement, cuts a lock wait or vetoes a commit. */
const GUARD_CODES = { SQLITE_INTERRUPT: 9, SQLITE_BUSY: 5, SQLITE_CONSTRAINT_COMMITHOOK: 531 };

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

/** @param {Database} db */
function isOpen(db) {
  return "isOpen" in db ? db.isOpen : db.open;
}

/** The database's options decide whether a row is an array, and an integer a BigInt.
 * @param {Database} db @param {string} expression @returns {unknown} */
function value(db, expression) {
  return Object.values(Object(db.prepare(`SELECT ${expression}`).get()))[0];
}

/** better-sqlite3 names SQLite's code, and node:sqlite gives its number.
 * @param {Error & { code?: unknown, errcode?: unknown }} error */
function mayBeGuard({ code, errcode }) {
  return Object.entries(GUARD_CODES).some(([name, number]) => code === name || errcode === number);
}

/** @param {Database} db @param {unknown} error */
function translate(db, error) {
  if (!(error instanceof Error) || error instanceof SqlError) return error;
  const marked = MARKER.exec(error.message)?.[1];
  const sqlstate = marked ?? (mayBeGuard(error) && isOpen(db) ? value(db, "job_sqlstate()") : null);
  const reason = sqlstate === JOB_ENDED && isOpen(db) ? value(db, "job_end_reason()") : null;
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
    if (isOpen(db) && value(db, wasStopped)) process.exitCode = ENDED;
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
  // Callers send no ROLLBACK for a transaction that SQLite has rolled back by itself.
  const inTransaction = "isTransaction" in db ? db.isTransaction : db.inTransaction;
  if (!inTransaction) db.exec("BEGIN; ROLLBACK");
  return Boolean(value(db, "job_cleanup()"));
}

module.exports = { JobEnded, SqlError, cleanup, getLoadablePath, load, run, translate };
