/** What jobend needs of a database of better-sqlite3 or `node:sqlite`. */
export type Database = {
  loadExtension(path: string): unknown;
  exec(sql: string): unknown;
  prepare(sql: string): { get(): unknown };
} & (
  | { readonly open: boolean; readonly inTransaction: boolean }
  | { readonly isOpen: boolean; readonly isTransaction: boolean }
);

/** An error that `raise_error` or another of jobend's functions raised. */
export class SqlError extends Error {
  protected constructor();
  readonly sqlstate: string;
}

/** An end stopped the work. */
export class JobEnded extends SqlError {
  private constructor();
  readonly sqlstate: "38E00";
  /** The end's source, as `job_end_reason()` names it. */
  readonly reason: string;
  /** The code that tells a supervisor that the job was ended on request. */
  readonly exitCode: 75;
}

/** The path of the SQLite extension. */
export function getLoadablePath(): string;

/** Adds the SQL functions and the guard to a database. `node:sqlite` needs `allowExtension`. */
export function load<T extends Database>(db: T): T;

/**
 * Listens for SIGTERM, and does `work`, which may be async. Its errors are translated, and a
 * stopped transaction that it began is rolled back. After a stop the process exits with 75,
 * whether or not the `JobEnded` is caught.
 */
export function run<T>(db: Database, work: () => T): T;

/** Gives a `JobEnded` or a `SqlError` for an error that jobend caused, and otherwise `error`. */
export function translate(db: Database, error: unknown): unknown;

/** Lets the database write again until the deadline. False if no end is pending. */
export function cleanup(db: Database): boolean;
