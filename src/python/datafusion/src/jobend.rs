//! The job and the functions of libjobend, as safe types.

use std::borrow::Cow;
use std::sync::Arc;

use crate::abi::{self, Bell, Bridge, Cell, Column, Handle, Sink, Slice};
use crate::ffi::Result;

/// An object of libjobend's, with its destructor.
pub struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the destructor is the one for this handle.
        unsafe { (self.1)(self.0) }
    }
}

// SAFETY: any thread may use a handle.
unsafe impl Send for Owned {}
// SAFETY: likewise.
unsafe impl Sync for Owned {}

pub struct Session {
    bridge: &'static Bridge,
    session: Owned,
}

impl Session {
    /// # Safety
    /// `bridge` must be that of some version of libjobend, which stays loaded.
    pub unsafe fn open(bridge: *const Bridge) -> Result<Self> {
        // SAFETY: every version begins with its number.
        if unsafe { *bridge.cast::<u32>() } != abi::VERSION {
            return Err("jobend and jobend-datafusion must have the same version".into());
        }
        // SAFETY: the layout is this version's.
        let bridge = unsafe { &*bridge };
        let session = attempt(|sink| (bridge.open)(sink), |_| {})?;
        Ok(Self { bridge, session: Owned(session, bridge.close) })
    }

    pub fn functions(self: &Arc<Self>) -> impl Iterator<Item = Function> {
        let declared = self.bridge.functions.get().iter().enumerate();
        declared.map(|(index, declared)| Function { session: self.clone(), index, declared })
    }

    pub fn refuses_new_work(&self) -> bool {
        // SAFETY: the session is open.
        unsafe { (self.bridge.refuses_new_work)(self.session.0) }
    }

    pub fn prepare(&self, is_short: bool) -> Statement {
        // SAFETY: the session is open.
        let statement = unsafe { (self.bridge.prepare)(self.session.0, is_short) };
        Statement { bridge: self.bridge, statement: Owned(statement, self.bridge.finalize) }
    }
}

pub struct Function {
    session: Arc<Session>,
    index: usize,
    pub declared: &'static abi::Function,
}

impl Function {
    pub fn name(&self) -> Cow<'static, str> {
        text(self.declared.name)
    }

    pub fn columns(&self) -> &'static [Column] {
        self.declared.columns.get()
    }

    /// `answer` must not panic.
    pub fn call(&self, arguments: &[Cell<'_>], answer: impl FnMut(Cell<'_>)) -> Result<()> {
        let Session { bridge, session } = &*self.session;
        // SAFETY: the session is open, and the index is that of a function.
        let call = |sink: Sink<'_>| unsafe {
            (bridge.call)(session.0, self.index, arguments.into(), sink)
        };
        attempt(call, answer).map(drop)
    }
}

/// What all the guards in one plan share.
pub struct Statement {
    bridge: &'static Bridge,
    statement: Owned,
}

impl Statement {
    /// Fails if new work is refused.
    pub fn begin(&self, partition: usize) -> Result<()> {
        // SAFETY: the statement is not finalized.
        attempt(|sink| unsafe { (self.bridge.begin)(self.statement.0, partition, sink) }, |_| {})
            .map(drop)
    }

    /// Fails if the work in hand must stop.
    pub fn check(&self) -> Result<()> {
        // SAFETY: the statement is not finalized.
        attempt(|sink| unsafe { (self.bridge.check)(self.statement.0, sink) }, |_| {}).map(drop)
    }

    /// Calls `ring` whenever [`Self::check`] may have begun to fail, until the result is dropped.
    pub fn set_alarm(&self, ring: impl Fn() + Send + Sync + 'static) -> Owned {
        // SAFETY: the statement is not finalized.
        let alarm = unsafe { (self.bridge.set_alarm)(self.statement.0, Bell::new(ring)) };
        Owned(alarm, self.bridge.cancel_alarm)
    }
}

pub fn text(bytes: Slice<'_, u8>) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.get())
}

fn attempt<T>(call: impl FnOnce(Sink<'_>) -> T, mut answer: impl FnMut(Cell<'_>)) -> Result<T> {
    let mut failure = None;
    let value = call(Sink::new(&mut |cell| match cell {
        Cell::Error(error) => failure = Some(text(error).into_owned()),
        cell => answer(cell),
    }));
    failure.map_or(Ok(value), Err)
}
