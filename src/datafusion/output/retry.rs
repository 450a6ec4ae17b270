//! A failed statement leaves nothing behind, so some failures can be cured by running it again.

use std::error::Error;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::config::ConfigNonZeroUsize;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt, stream};

use super::compact::CompactScans;
use crate::SqlError;

/// A query can be run again as long as its caller has seen no row.
const HELD_BACK_BYTES: usize = 16 << 20;
const TRANSIENT_RETRIES: u32 = 4;
const THRIFT_LEVELS: u32 = 2;

/// A failure that was no fault of the statement. SQL cannot raise one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Transient(#[source] pub SqlError);

#[derive(Default)]
pub(super) struct Attempts {
    transient: u32,
    thrift: u32,
}

impl Attempts {
    pub fn allow_another(&mut self, error: &DataFusionError) -> bool {
        let first: &(dyn Error + 'static) = error;
        if std::iter::successors(Some(first), |&error| error.source())
            .any(<dyn Error>::is::<Transient>)
        {
            self.transient += 1;
            return self.transient <= TRANSIENT_RETRIES;
        }
        self.thrift += 1;
        matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
            && self.thrift <= THRIFT_LEVELS
    }

    /// Trades speed for memory once the fast plan has run out of it.
    pub fn adjust(&self, state: &mut SessionState) {
        if self.thrift == 0 {
            return;
        }
        // Without a limit here, it was a worker's.
        let limit = match state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            _ => usize::MAX,
        };
        let options = state.config_mut().options_mut();
        let execution = &mut options.execution;
        // A hash join cannot spill. A merge join can, and is chosen only with two partitions or more.
        options.optimizer.prefer_hash_join = false;
        execution.target_partitions = 2;
        let shrink = 8_usize.pow(self.thrift);
        execution.batch_size =
            ConfigNonZeroUsize::try_new((execution.batch_size.get() / shrink).max(1))
                .unwrap_or(execution.batch_size);
        execution.sort_spill_reservation_bytes =
            execution.sort_spill_reservation_bytes.min(limit / 32);
        // A sort that joins batches and cuts them up again charges each piece for all their strings.
        execution.sort_in_place_threshold_bytes = 0;
        // A Parquet writer holds a whole row group.
        execution.minimum_parallel_output_files =
            ConfigNonZeroUsize::try_new(1).unwrap_or(execution.minimum_parallel_output_files);
        let parquet = &mut execution.parquet;
        parquet.allow_single_file_parallelism = false;
        parquet.max_row_group_size = (parquet.max_row_group_size / shrink / shrink).max(1024);

        let mut rules = state.physical_optimizers().to_vec();
        rules.insert(0, Arc::new(CompactScans));
        let thrifty = SessionStateBuilder::new_from_existing(state.clone());
        *state = thrifty.with_physical_optimizer_rules(rules).build();
    }
}

/// Whether a statement can fail here in a way that another attempt may cure.
pub(super) fn may_need_another(ctx: &SessionContext) -> bool {
    let has_workers =
        ctx.copied_config().options().extensions.iter().any(|(name, _)| name == "distributed");
    has_workers || matches!(ctx.runtime_env().memory_pool.memory_limit(), MemoryLimit::Finite(_))
}

/// Reads ahead, so that a failure early in the stream, or anywhere in a short one, comes now.
pub(super) async fn hold_back(
    mut rows: SendableRecordBatchStream,
) -> Result<SendableRecordBatchStream> {
    let (schema, mut held, mut bytes) = (rows.schema(), Vec::new(), 0);
    let mut rest = None;
    while let Some(batch) = rows.try_next().await? {
        bytes += batch.get_array_memory_size();
        held.push(Ok(batch));
        if bytes > HELD_BACK_BYTES {
            rest = Some(rows);
            break;
        }
    }
    let all = stream::iter(held).chain(stream::iter(rest).flatten());
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, all)))
}
