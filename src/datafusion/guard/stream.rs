//! The check between two operators.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{RecordBatchStream, SendableRecordBatchStream};
use futures::{Stream, StreamExt};

use super::Statement;

pub(super) struct CheckedStream {
    input: SendableRecordBatchStream,
    statement: Arc<Statement>,
    has_yielded: bool,
}

impl CheckedStream {
    pub fn new(input: SendableRecordBatchStream, statement: &Arc<Statement>) -> Self {
        Self { input, statement: statement.clone(), has_yielded: false }
    }
}

impl Stream for CheckedStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let stop = match self.statement.check() {
            Err(stop) => stop,
            Ok(()) => {
                let polled = self.input.poll_next_unpin(cx);
                match (self.statement.check(), &polled) {
                    (Err(stop), Poll::Ready(Some(Ok(_)) | None)) => stop,
                    _ => return polled,
                }
            }
        };
        // Operators free their memory as an error passes through them, which can take 100 ms.
        // Yielding first lets the exit tell the caller before that.
        if !std::mem::replace(&mut self.has_yielded, true)
            && pin!(tokio::task::yield_now()).poll(cx).is_pending()
        {
            return Poll::Pending;
        }
        Poll::Ready(Some(Err(stop.into())))
    }
}

impl RecordBatchStream for CheckedStream {
    fn schema(&self) -> SchemaRef {
        self.input.schema()
    }
}
