//! A place for spill files that does not outlive a killed run for long.

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::memory_pool::{FairSpillPool, TrackConsumersPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

use super::scratch::Scratch;

const PREFIX: &str = "jobend-spill-";

/// A private folder for DataFusion's spill files, removed on drop. Keep it as long as the session.
#[derive(Debug)]
pub struct Spill(Scratch);

impl Spill {
    /// Makes the folder in `parent`, and deletes those that killed runs of this user left there.
    pub fn new(parent: impl AsRef<Path>) -> io::Result<Self> {
        for path in Scratch::list(parent.as_ref(), PREFIX)? {
            // Somebody else's mess is no reason not to start.
            drop(Scratch::if_abandoned(path));
        }
        Scratch::create(parent.as_ref(), PREFIX).map(Self)
    }

    /// A runtime that spills here once its operators hold `memory_limit` bytes.
    pub fn runtime(&self, memory_limit: Option<usize>) -> RuntimeEnvBuilder {
        let runtime = RuntimeEnvBuilder::new()
            .with_temp_file_path(self.0.path())
            .with_max_temp_directory_size(u64::MAX);
        match memory_limit {
            Some(bytes) => runtime.with_memory_pool(Arc::new(TrackConsumersPool::new(
                FairSpillPool::new(bytes),
                NonZeroUsize::MIN,
            ))),
            None => runtime,
        }
    }
}
