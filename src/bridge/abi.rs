//! The C interface by which another library in the process shares libjobend's job and functions.
//!
//! Both libraries compile this file. Nothing is allocated by one and freed by the other.

use std::ffi::c_void;
use std::marker::PhantomData;

/// Rises with every change to this file.
pub const VERSION: u32 = 2;

/// An object of libjobend's. Any thread may use it, until it is given to its destructor.
pub type Handle = *const c_void;

/// Each call that can fail returns false or null, after giving the error's text to its `Sink`.
#[repr(C)]
pub struct Bridge {
    pub version: u32,
    pub functions: Slice<'static, Function>,
    /// Makes a session of the job that is this process.
    pub open: extern "C" fn(Sink<'_>) -> Handle,
    pub close: unsafe extern "C" fn(session: Handle),
    /// Gives the sink a scalar function's answer, or a table function's cells row by row.
    pub call: unsafe extern "C" fn(
        session: Handle,
        function: usize,
        arguments: Slice<'_, Cell<'_>>,
        Sink<'_>,
    ) -> bool,
    pub refuses_new_work: unsafe extern "C" fn(session: Handle) -> bool,
    /// Makes the statement that the checks of one plan share.
    pub prepare: unsafe extern "C" fn(session: Handle, is_short: bool) -> Handle,
    pub finalize: unsafe extern "C" fn(statement: Handle),
    /// Fails if new work is refused.
    pub begin: unsafe extern "C" fn(statement: Handle, partition: usize, Sink<'_>) -> bool,
    /// Fails if the work in hand must stop.
    pub check: unsafe extern "C" fn(statement: Handle, Sink<'_>) -> bool,
    /// Rings the bell whenever `check` may have begun to fail.
    pub set_alarm: unsafe extern "C" fn(statement: Handle, Bell) -> Handle,
    pub cancel_alarm: unsafe extern "C" fn(alarm: Handle),
}

#[repr(C)]
pub struct Function {
    pub name: Slice<'static, u8>,
    pub min_arguments: usize,
    pub max_arguments: usize,
    pub ignores_arguments: bool,
    pub returns: Kind,
    /// Empty unless this is a table function.
    pub columns: Slice<'static, Column>,
}

#[repr(C)]
pub struct Column {
    pub name: Slice<'static, u8>,
    pub kind: Kind,
}

#[repr(u8)]
#[derive(Clone, Copy)]
pub enum Kind {
    Boolean,
    Integer,
    Real,
    Text,
    Any,
}

#[repr(C, u8)]
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Text(Slice<'a, u8>),
    Blob(Slice<'a, u8>),
    /// Only for a [`Sink`]: why the call fails.
    Error(Slice<'a, u8>),
}

/// A `&[T]` with a fixed layout.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    start: *const T,
    length: usize,
    borrowed: PhantomData<&'a [T]>,
}

impl<'a, T> Slice<'a, T> {
    pub fn get(&self) -> &'a [T] {
        // SAFETY: the fields are those of a slice that lives for `'a`.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl<'a, T> From<&'a [T]> for Slice<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), length: items.len(), borrowed: PhantomData }
    }
}

impl<'a> From<&'a str> for Slice<'a, u8> {
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

// SAFETY: it stands for a shared slice.
unsafe impl<T: Sync> Sync for Slice<'_, T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Send for Slice<'_, T> {}

/// A `&mut impl FnMut(Cell)` with a fixed layout.
#[repr(C)]
pub struct Sink<'a> {
    closure: *mut c_void,
    call: unsafe extern "C" fn(*mut c_void, Cell<'_>),
    borrowed: PhantomData<&'a mut ()>,
}

impl<'a> Sink<'a> {
    /// `closure` must not panic.
    pub fn new<F: FnMut(Cell<'_>)>(closure: &'a mut F) -> Self {
        unsafe extern "C" fn call<F: FnMut(Cell<'_>)>(closure: *mut c_void, cell: Cell<'_>) {
            // SAFETY: `closure` is the `F` that the sink borrows.
            unsafe { (*closure.cast::<F>())(cell) }
        }
        Self { closure: (&raw mut *closure).cast(), call: call::<F>, borrowed: PhantomData }
    }

    pub fn put(&mut self, cell: Cell<'_>) {
        // SAFETY: `new` made the two fields for each other.
        unsafe { (self.call)(self.closure, cell) }
    }
}

/// A `Box<impl Fn() + Send + Sync>` with a fixed layout.
#[repr(C)]
pub struct Bell {
    closure: *mut c_void,
    call: unsafe extern "C" fn(*mut c_void),
    release: unsafe extern "C" fn(*mut c_void),
}

impl Bell {
    /// `closure` must neither block nor panic.
    pub fn new<F: Fn() + Send + Sync + 'static>(closure: F) -> Self {
        unsafe extern "C" fn call<F: Fn()>(closure: *mut c_void) {
            // SAFETY: `closure` is the `F` that the bell owns.
            unsafe { (*closure.cast::<F>())() }
        }
        unsafe extern "C" fn release<F>(closure: *mut c_void) {
            // SAFETY: likewise, and the bell is being dropped.
            drop(unsafe { Box::from_raw(closure.cast::<F>()) });
        }
        let closure = Box::into_raw(Box::new(closure)).cast();
        Self { closure, call: call::<F>, release: release::<F> }
    }

    pub fn ring(&self) {
        // SAFETY: `new` made the fields for each other.
        unsafe { (self.call)(self.closure) }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        // SAFETY: `new` made the fields for each other.
        unsafe { (self.release)(self.closure) }
    }
}

// SAFETY: `new` asks both of the closure.
unsafe impl Send for Bell {}
// SAFETY: likewise.
unsafe impl Sync for Bell {}
