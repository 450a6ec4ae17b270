//! The stream by which rows leave a plan. It answers an end without waiting for the operators.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::{RecordBatchStream, SendableRecordBatchStream};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::task::AtomicWaker;
use futures::{Stream, StreamExt};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::Statement;
use crate::{SqlError, Subscription};

pub(super) struct ExitStream {
    schema: SchemaRef,
    /// `None` once the stream has finished or failed.
    input: Option<SendableRecordBatchStream>,
    statement: Arc<Statement>,
    must_detach: bool,
    alarm: Option<(Arc<AtomicWaker>, Subscription)>,
}

impl ExitStream {
    /// A `detached` input runs as a task of its own, which leaves the caller's free to be told.
    pub fn new(
        input: SendableRecordBatchStream,
        statement: &Arc<Statement>,
        detached: bool,
    ) -> Self {
        Self {
            schema: input.schema(),
            input: Some(input),
            statement: statement.clone(),
            must_detach: detached,
            alarm: None,
        }
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Result<Poll<Option<RecordBatch>>> {
        if std::mem::take(&mut self.must_detach) && other_threads().is_some() {
            self.input = self.input.take().map(detach);
        }
        let Some(input) = &mut self.input else { return Ok(Poll::Ready(None)) };
        self.statement.check()?;
        // A worker takes a task that died for one that has sent all its rows.
        let polled = catch_unwind(AssertUnwindSafe(|| input.poll_next_unpin(cx)))
            .map_err(|_| exec_datafusion_err!("an operator panicked"))??;
        if polled.is_pending() {
            self.wake_at_end(cx);
        }
        // SQL that asks about the end may have cut its result short, which must not pass as whole.
        self.statement.check()?;
        Ok(polled)
    }

    fn wake_at_end(&mut self, cx: &Context<'_>) {
        let (waker, _) = self.alarm.get_or_insert_with(|| {
            let waker = Arc::new(AtomicWaker::new());
            let woken = waker.clone();
            (waker, self.statement.job().on_change(move |_| woken.wake()))
        });
        waker.register(cx.waker());
    }
}

impl Stream for ExitStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.poll_input(cx) {
            Ok(Poll::Ready(None)) => {
                self.input = None;
                Poll::Ready(None)
            }
            Ok(polled) => polled.map(|batch| batch.map(Ok)),
            Err(error) => {
                let input = self.input.take();
                if self.statement.check().is_err()
                    && let Some(runtime) = other_threads()
                {
                    // The caller need not wait while the operators' memory is freed.
                    runtime.spawn(async move { drop(input) });
                }
                // Some operators put an error of their own in place of the one that a check gave.
                let stop = self.statement.error().filter(|_| SqlError::of(&error).is_none());
                Poll::Ready(Some(Err(stop.map_or(error, Into::into))))
            }
        }
    }
}

impl RecordBatchStream for ExitStream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

fn other_threads() -> Option<Handle> {
    Handle::try_current().ok().filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread)
}

fn detach(mut input: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let mut output = RecordBatchReceiverStreamBuilder::new(input.schema(), 1);
    let sender = output.tx();
    output.spawn(async move {
        while let Some(batch) = input.next().await {
            let failed = batch.is_err();
            if sender.send(batch).await.is_err() || failed {
                break;
            }
        }
        Ok(())
    });
    output.build()
}
