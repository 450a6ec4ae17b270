"use strict";

const { existsSync } = require("node:fs");
const { join } = require("node:path");

/** @typedef {import("./index").Database} Database */
/** @typedef {{ reason: string, message: string, stoppedHere: boolean }} End */

const JOB_ENDED = "38E00";
const ENDED = 75;
const MARKER = /SQLSTATE ([0-9A-Z]{5}): /;
/** What SQLite reports when the guard stops a statement, cuts a lock wait or vetoes a commit. */
const GUARD_CODES = { SQLITE_INTERRUPT: 9, SQLITE_BUSY: 5, SQLITE_CONSTRAINT_COMMITHOOK: 531 };
/** What a `catch` that sends ROLLBACK throws in place of a stopped write's error. */
const ALREADY_ROLLED_BACK = "cannot rollback - no transaction is active";

/** @type {WeakMap<Database, End | null>} */
const endsAtClose = new WeakMap();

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

/** @param {Database} db */
function isInTransaction(db) {
  return isOpen(db) && ("isTransaction" in db ? db.isTransaction : db.inTransaction);
}

/** The database's options decide whether a row is an array, and an integer a BigInt.
 * @param {Database} db @param {string} expression @returns {unknown} */
function value(db, expression) {
  return Object.values(Object(db.prepare(`SELECT ${expression}`).get()))[0];
}

/** @param {Database} db @returns {End | null} */
function pendingEnd(db) {
  if (!isOpen(db)) return endsAtClose.get(db) ?? null;
  const reason = value(db, "job_end_reason()");
  if (typeof reason !== "string") return null;
  const message = `SQLSTATE ${JOB_ENDED}: ${value(db, "job_end_mode()")} end requested (${reason})`;
  return { reason, message, stoppedHere: value(db, "job_sqlstate()") === JOB_ENDED };
}

/** A closed database cannot be asked about the end, so it is asked just before. @param {Database} db */
function keepEndAtClose(db) {
  if (endsAtClose.has(db)) return;
  endsAtClose.set(db, null);
  for (const name of ["close", Symbol.dispose]) {
    const close = Reflect.get(db, name);
    if (!close) continue;
    Reflect.set(db, name, () => {
      try {
        endsAtClose.set(db, pendingEnd(db));
      } catch {
        // A database that cannot answer must still close.
      }
      return close.call(db);
    });
  }
}

/** better-sqlite3 names SQLite's code, and node:sqlite gives its number.
 * @param {Error & { code?: unknown, errcode?: unknown }} error */
function mayBeGuard({ code, errcode, message }) {
  const isGuardCode = Object.entries(GUARD_CODES).some(([name, number]) => code === name || errcode === number);
  return isGuardCode || message === ALREADY_ROLLED_BACK;
}

/** @param {Database} db @param {unknown} error */
function translate(db, error) {
  if (!(error instanceof Error) || error instanceof SqlError) return error;
  const marked = MARKER.exec(error.message)?.[1];
  const end = marked === JOB_ENDED || (!marked && mayBeGuard(error)) ? pendingEnd(db) : null;
  if (end && marked) return new JobEnded(error.message, end.reason, error);
  if (end?.stoppedHere) return new JobEnded(end.message, end.reason, error);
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
  keepEndAtClose(db);
  const wasInTransaction = isInTransaction(db);
  process.off("uncaughtExceptionMonitor", keepExitCode).on("uncaughtExceptionMonitor", keepExitCode);
  /** @param {unknown} error @returns {never} */
  const fail = (error) => {
    const translated = translate(db, error);
    if (!(translated instanceof JobEnded)) throw translated;
    process.exitCode = ENDED;
    try {
      // SQLite rolls back for a stopped write, but not for a stopped read or wait.
      if (!wasInTransaction && isInTransaction(db)) db.exec("ROLLBACK");
    } catch {
      // An open iterator keeps better-sqlite3 from it, and the stop is the error to report.
    }
    throw translated;
  };
  /** Work that has caught its stop did not finish. @template R @param {R} result */
  const finish = (result) => {
    if (pendingEnd(db)?.stoppedHere) process.exitCode = ENDED;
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
  if (!isInTransaction(db)) db.exec("BEGIN; ROLLBACK");
  return Boolean(value(db, "job_cleanup()"));
}

module.exports = { JobEnded, SqlError, cleanup, getLoadablePath, load, run, translate };
