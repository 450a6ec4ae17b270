//! Recovers a SQLSTATE from the error of any engine.

use std::error::Error;

use crate::end::SqlError;

impl SqlError {
    /// The SQLSTATE and message behind a rusqlite or DataFusion error, however it is wrapped.
    ///
    /// SQLite says only "interrupted" or "database is locked" when the guard stops a statement.
    /// Those give `38E00` too, if this is called before the thread uses another connection.
    pub fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        let found = Self::among_causes(error);
        #[cfg(feature = "sqlite")]
        let found = found.or_else(|| {
            std::iter::successors(Some(error), |&error| error.source())
                .find_map(|cause| crate::sqlite::explain(cause.downcast_ref()?))
        });
        found
    }
}
