//! The part of the C interface of datafusion-ffi 55 that jobend needs, behind safe types.
//!
//! Each struct has the layout of its namesake there. DataFusion takes back a value that bears its
//! own marker as the very object that it gave, and wraps one that bears [`marker`]. The Python
//! package refuses any other major version, whose layouts may differ.

mod arrow;
mod expr;
mod plan;
mod properties;
mod rule;
mod statistics;
mod stream;
mod udf;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use arrow::{Array, Slices};
pub use expr::Expr;
pub use plan::{Node, Plan, TaskContext};
pub use properties::Properties;
pub use rule::{Rule, Settings};
use stabby::string::String as Text;
use stabby::vec::Vec as List;
pub use statistics::Statistics;
pub use stream::{Batches, Next, Stream};
pub use udf::{Function, ScalarUdf};

/// Errors cross the interface as text.
pub type Result<T> = std::result::Result<T, String>;

/// A function that is never called here, or a pointer that is never followed.
type Unused = *const c_void;

extern "C" fn marker() -> usize {
    static MARKER: u8 = 0;
    (&raw const MARKER).addr()
}

extern "C" fn version() -> u64 {
    55
}

/// `FFI_Option`
#[repr(C, u8)]
enum Maybe<T> {
    Some(T),
    None,
}

impl<T> Maybe<T> {
    fn get(self) -> Option<T> {
        match self {
            Self::Some(value) => Some(value),
            Self::None => None,
        }
    }
}

/// `FFI_Result`
#[repr(C, u8)]
enum Outcome<T> {
    Ok(T),
    Err(Text),
}

impl<T> Outcome<T> {
    /// A panic must not unwind into the caller, which would abort the process.
    fn of(work: impl FnOnce() -> Result<T>) -> Self {
        caught(work).into()
    }

    fn get(self) -> Result<T> {
        match self {
            Self::Ok(value) => Ok(value),
            // DataFusion adds this at every crossing.
            Self::Err(error) => Err(error.as_str().trim_start_matches("FFI error: ").to_owned()),
        }
    }
}

impl<T> From<Result<T>> for Outcome<T> {
    fn from(result: Result<T>) -> Self {
        result.map_or_else(|error| Self::Err(error.as_str().into()), Self::Ok)
    }
}

fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("jobend has panicked".into()))
}

/// `FFI_ConfigOptions`, which is only handed on or dropped.
#[repr(C)]
pub struct Config {
    options: List<[Text; 2]>,
    extensions: Extensions,
}

#[repr(C)]
struct Extensions {
    methods: [Unused; 3],
    release: unsafe extern "C" fn(&mut Self),
    private: Unused,
}

/// Makes the `release` field of these structs their destructor.
macro_rules! released_on_drop {
    ($($name:ty),+) => {$(
        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: whoever made the value gave it this function for that.
                unsafe { (self.release)(self) }
            }
        }
    )+};
}
use released_on_drop;

released_on_drop!(Extensions);

/// The `release` of a copy that does not own what it points to.
extern "C" fn keep<T>(_: &mut T) {}

/// The private data of a struct that this library exports.
#[repr(transparent)]
struct Private(*mut c_void);

impl Private {
    fn new<T: Send>(value: T) -> Self {
        Self(Box::into_raw(Box::new(value)).cast())
    }

    /// # Safety
    /// [`Self::new`] must have made it of a `T`.
    unsafe fn get<T>(&self) -> &T {
        // SAFETY: as the caller has promised.
        unsafe { &*self.0.cast() }
    }

    /// # Safety
    /// [`Self::new`] must have made it of a `T`, and it must not be used again.
    unsafe fn release<T>(&mut self) {
        // SAFETY: as the caller has promised.
        drop(unsafe { Box::from_raw(self.0.cast::<T>()) });
    }
}
