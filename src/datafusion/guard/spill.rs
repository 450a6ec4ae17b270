//! Checks in spilling, where a sort merges and writes all that it holds in one go.
//!
//! That loop calls out only to reserve memory and to write. A stop refuses the memory, which makes
//! the operator write, and then refuses the write.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{DiskManager, SpillFile, SpillWriter, TaskContext, TempFileFactory};
use futures::Stream;

use super::{Checking, Statement};

pub(super) fn with_checks(
    context: Arc<TaskContext>,
    statement: &Arc<Statement>,
) -> Result<Arc<TaskContext>> {
    let runtime = context.runtime_env();
    let RuntimeEnv { memory_pool, disk_manager, .. } = runtime.as_ref();
    if matches!(memory_pool.memory_limit(), MemoryLimit::Infinite)
        || !disk_manager.tmp_files_enabled()
    {
        return Ok(context);
    }
    let disk_manager = DiskManager::builder()
        .with_temp_file_factory(Arc::new(Checking::new(disk_manager.clone(), statement)))
        .with_max_temp_directory_size(disk_manager.max_temp_directory_size())
        .with_max_spill_merge_fan_in(disk_manager.max_spill_merge_fan_in())
        .build()?;
    let runtime = RuntimeEnv {
        memory_pool: Arc::new(Checking::new(memory_pool.clone(), statement)),
        disk_manager: Arc::new(disk_manager),
        ..RuntimeEnv::clone(&runtime)
    };
    Ok(super::with_runtime(&context, runtime))
}

impl MemoryPool for Checking<Arc<dyn MemoryPool>> {
    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.statement.check()?;
        self.inner.try_grow(reservation, bytes)
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.shrink(reservation, bytes);
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}

impl fmt::Display for Checking<Arc<dyn MemoryPool>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl TempFileFactory for Checking<Arc<DiskManager>> {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        self.statement.check()?;
        Ok(Arc::new(Checking::new(self.inner.create_tmp_file(description)?, &self.statement)))
    }
}

impl SpillFile for Checking<Arc<dyn SpillFile>> {
    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Checking::new(self.inner.open_writer()?, &self.statement)))
    }

    fn path(&self) -> Option<&Path> {
        self.inner.path()
    }

    fn size(&self) -> Option<u64> {
        self.inner.size()
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        self.inner.read_stream()
    }
}

impl io::Write for Checking<Box<dyn SpillWriter>> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.statement.check().map_err(io::Error::other)?;
        self.inner.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl SpillWriter for Checking<Box<dyn SpillWriter>> {
    fn finish(&mut self) -> Result<()> {
        self.inner.finish()
    }
}
