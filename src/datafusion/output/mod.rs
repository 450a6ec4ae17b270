//! All-or-nothing output on the local file system.
//!
//! DataFusion writes straight to a statement's destination, so a stopped `COPY` leaves some of its
//! files there and running it again doubles the rows. Here a statement writes to a hidden folder
//! beside its destination, and [`Transaction::commit`] renames the result into place.
//!
//! | statement | effect |
//! |---|---|
//! | `COPY … TO 'file.ext'` | replaces the file |
//! | `COPY … TO 'folder/'`, `INSERT OVERWRITE` | replaces the earlier output in the folder |
//! | `INSERT INTO` an external table | adds files to its folder |
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use jobend::{Job, datafusion::output::Transaction};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let ctx = SessionContext::new();
//! let session = jobend::datafusion::attach(&ctx, &Job::new())?;
//!
//! let mut outputs = Transaction::new(&ctx, &session);
//! outputs.sql("COPY (SELECT 1 AS id) TO 'orders.parquet'").await?;
//! outputs.sql("COPY (SELECT 1 AS orders) TO 'totals.csv'").await?;
//! assert!(!std::fs::exists("orders.parquet")?);
//! outputs.commit().await?;
//! assert!(std::fs::exists("orders.parquet")? && std::fs::exists("totals.csv")?);
//! # Ok(()) }
//! ```

mod compact;
mod journal;
mod overlay;
mod paths;
mod reads;
mod retry;
mod rewrites;
mod scratch;
mod spill;
mod stage;
mod swap;
mod target;
mod transaction;
mod upload;

pub use journal::recover;
#[cfg(feature = "distributed")]
pub(crate) use reads::reads_staged_files;
#[cfg(feature = "distributed")]
pub(crate) use retry::Transient;
pub use spill::Spill;
pub use transaction::{Transaction, sql};
#[cfg(feature = "cli")]
pub(crate) use {
    journal::{decode, encode},
    overlay::STATE_PREFIX,
    paths::{At, create_folder, entries, if_found, relative, resolve, sync},
    reads::{overlap, scanned},
    target::Target,
};
