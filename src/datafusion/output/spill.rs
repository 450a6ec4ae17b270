//! A place for spill files that does not outlive a killed run for long.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
    TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

use super::scratch::Scratch;

const PREFIX: &str = "jobend-spill-";
/// Without a bound, one merge of spill files takes the memory that its neighbours need.
const MERGED_AT_ONCE: usize = 12;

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

    /// A runtime that spills here so that its operators hold at most `memory_limit` bytes.
    pub fn runtime(&self, memory_limit: Option<usize>) -> RuntimeEnvBuilder {
        let runtime = RuntimeEnvBuilder::new()
            .with_temp_file_path(self.0.path())
            .with_max_temp_directory_size(u64::MAX);
        let Some(limit) = memory_limit else { return runtime };
        let pool = Headroom {
            all: GreedyMemoryPool::new(limit),
            spillable: FairSpillPool::new(limit / 2),
        };
        runtime
            .with_memory_pool(Arc::new(TrackConsumersPool::new(pool, NonZeroUsize::MIN)))
            .with_max_spill_merge_fan_in(MERGED_AT_ONCE)
    }
}

/// Keeps half of the limit from the operators that can spill. They take all that they are given,
/// and then spilling fails for want of the memory to merge or write what they hold.
#[derive(Debug)]
struct Headroom {
    all: GreedyMemoryPool,
    spillable: FairSpillPool,
}

impl Headroom {
    fn share_of(&self, reservation: &MemoryReservation) -> Option<&FairSpillPool> {
        reservation.consumer().can_spill().then_some(&self.spillable)
    }
}

impl fmt::Display for Headroom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all.fmt(f)
    }
}

impl MemoryPool for Headroom {
    fn name(&self) -> &str {
        "headroom"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spillable.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillable.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share_of(reservation).inspect(|share| share.grow(reservation, bytes));
        self.all.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share_of(reservation).inspect(|share| share.shrink(reservation, bytes));
        self.all.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let share = self.share_of(reservation);
        share.map_or(Ok(()), |share| share.try_grow(reservation, bytes))?;
        self.all.try_grow(reservation, bytes).inspect_err(|_| {
            share.inspect(|share| share.shrink(reservation, bytes));
        })
    }

    fn reserved(&self) -> usize {
        self.all.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.all.memory_limit()
    }
}
