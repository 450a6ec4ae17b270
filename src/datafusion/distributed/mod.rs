//! Ends that reach every worker of a query run by `datafusion-distributed`.
//!
//! That crate plans stages and moves rows. This module adds the *lease*: while a statement runs,
//! its coordinator keeps one gRPC stream open to each worker. The worker runs that statement's
//! tasks under a [`Job`](crate::Job) of their own, to which the stream carries each end. When the
//! stream closes, for whatever reason, those tasks stop. A draining worker grants no new lease.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use jobend::datafusion::distributed::{self, Access, Worker};
//! use jobend::{Job, Mode};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let access = Access::new("a long random secret")?;
//!
//! // On each worker:
//! let worker_job = Job::new();
//! let worker = Worker::bind("127.0.0.1:0".parse()?, access.clone())?;
//! let address = worker.address().to_string();
//! let serving = tokio::spawn(worker.serve(worker_job.clone()));
//!
//! // On the coordinator:
//! let ctx = SessionContext::new();
//! let session = distributed::attach(&ctx, &Job::new(), &[address], access)?;
//! jobend::datafusion::output::sql(&ctx, &session, "SELECT 1").await?;
//!
//! worker_job.request_end(Mode::Quiesce);
//! serving.await??;
//! # Ok(()) }
//! ```

mod access;
mod coordinator;
mod exec;
mod grant;
mod lease;
mod network;
mod portable;
mod wire;
mod worker;

pub use access::Access;
pub use coordinator::attach;
pub(crate) use lease::Cluster;
pub use worker::{Drained, Worker};
