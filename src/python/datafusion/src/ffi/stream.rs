//! Streams of batches.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow_array::ffi::FFI_ArrowSchema;
use async_ffi::{ContextExt, FfiContext, FfiPoll};

use super::{Array, Maybe, Outcome, Private, Properties, Result, caught, released_on_drop};

/// A batch, or `None` at the end.
pub type Next = Poll<Option<Array>>;

pub trait Batches: Send {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next>;
}

impl Batches for Box<dyn Batches> {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        (**self).poll_next(cx)
    }
}

/// `FFI_RecordBatchStream`
#[repr(C)]
pub struct Stream {
    poll_next: unsafe extern "C" fn(&Self, &mut FfiContext) -> FfiPoll<Maybe<Outcome<Array>>>,
    schema: unsafe extern "C" fn(&Self) -> FFI_ArrowSchema,
    release: unsafe extern "C" fn(&mut Self),
    private: Private,
}

released_on_drop!(Stream);

// SAFETY: the interface requires it of every stream.
unsafe impl Send for Stream {}

impl Batches for Stream {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        // SAFETY: the function is this stream's own.
        match cx.with_ffi_context(|cx| unsafe { (self.poll_next)(self, cx) }) {
            FfiPoll::Ready(Maybe::Some(batch)) => Ok(Poll::Ready(Some(batch.get()?))),
            FfiPoll::Ready(Maybe::None) => Ok(Poll::Ready(None)),
            FfiPoll::Pending => Ok(Poll::Pending),
            FfiPoll::Panicked => Err("an operator panicked".into()),
        }
    }
}

struct Exported {
    /// `None` after an error, since DataFusion's streams must not be polled beyond one.
    batches: RefCell<Option<Box<dyn Batches>>>,
    properties: Arc<Properties>,
}

impl Stream {
    pub(super) fn export(batches: Box<dyn Batches>, properties: Arc<Properties>) -> Self {
        let private = Private::new(Exported { batches: Some(batches).into(), properties });
        Self { poll_next, schema, release, private }
    }

    fn exported(&self) -> &Exported {
        // SAFETY: only the functions that `export` puts in a stream call this.
        unsafe { self.private.get() }
    }
}

extern "C" fn poll_next(stream: &Stream, cx: &mut FfiContext) -> FfiPoll<Maybe<Outcome<Array>>> {
    let mut batches = stream.exported().batches.borrow_mut();
    let Some(running) = &mut *batches else { return FfiPoll::Ready(Maybe::None) };
    match caught(|| cx.with_context(|cx| running.poll_next(cx))) {
        Ok(Poll::Pending) => FfiPoll::Pending,
        Ok(Poll::Ready(None)) => FfiPoll::Ready(Maybe::None),
        Ok(Poll::Ready(Some(batch))) => FfiPoll::Ready(Maybe::Some(Outcome::Ok(batch))),
        Err(error) => {
            *batches = None;
            FfiPoll::Ready(Maybe::Some(Err(error).into()))
        }
    }
}

extern "C" fn schema(stream: &Stream) -> FFI_ArrowSchema {
    stream.exported().properties.schema()
}

unsafe extern "C" fn release(stream: &mut Stream) {
    // SAFETY: `export` made the stream, which is being dropped.
    unsafe { stream.private.release::<Exported>() }
}
