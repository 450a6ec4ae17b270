//! Where SQLite's callbacks enter the guard.

use super::{Guard, verb};
use crate::end::{Job, reclaim};
use crate::functions::{Answer, Scalar, Value};
use crate::sqlite::raw::{Caller, Db, Handle, Hooks, Sql, Statement};

impl Hooks for Guard {
    #[inline]
    fn handle(&self) -> &Handle {
        &self.handle
    }

    #[inline]
    fn stops_statement(&self, db: Db<'_>) -> bool {
        if self.is_at_rest() && !self.tight.get() {
            self.patrol.be_patient();
            return false;
        }
        self.judge_progress(db)
    }

    fn vetoes_commit(&self, db: Db<'_>) -> bool {
        self.judge_commit(db)
    }

    #[inline(always)]
    fn is_streaming(&self) -> bool {
        self.waits.is_streaming_here()
    }

    #[inline(always)]
    fn passes_write(&self, statement: Statement<'_>, sql: Sql<'_>) -> bool {
        verb::is_write(sql) && self.joins_stream(statement)
    }

    /// A query's first run may be a `count(*)`, for which the patrol must get ready.
    #[inline(always)]
    fn passes_read(&self, statement: Statement<'_>, sql: Sql<'_>) -> bool {
        verb::is_select(sql)
            && !reclaim::is_due()
            && statement.runs() != 0
            && self.joins_stream(statement)
    }

    #[inline]
    fn statement_starts(&self, db: Db<'_>, statement: Statement<'_>, sql: Sql<'_>) {
        self.note_start(db, statement, sql);
    }

    fn row_returned(&self, db: Db<'_>, statement: Statement<'_>) {
        self.note_row(db, statement);
    }

    fn statement_halted(&self, statement: Statement<'_>) {
        self.note_halt(statement);
    }
}

impl Caller for Guard {
    #[inline]
    fn job(&self) -> &Job {
        &self.job
    }

    #[inline]
    fn note_asking(&self) {
        self.patrol.note_asking();
    }

    fn call(&self, db: Db<'_>, scalar: &Scalar, args: &[Value<'_>]) -> Answer {
        self.around_call(db, || scalar.invoke(&self.session, args))
    }
}
