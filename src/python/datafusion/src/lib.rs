//! jobend for datafusion-python: the SQL functions as UDFs, and the guard as an optimizer rule.
//!
//! This library holds no DataFusion. It speaks the C interface of datafusion-ffi itself ([`ffi`]),
//! because that crate rebuilds whatever it is handed, and a task context that it has rebuilt has
//! neither the session's memory limit nor its object stores. Here the context, the plans'
//! properties and the batches pass through unopened, and so come back to DataFusion as its own.
//!
//! It holds no job either: that, and what each function means, stay in libjobend ([`jobend`]).

#[path = "../../../bridge/abi.rs"]
#[allow(dead_code, reason = "each library uses its own half")]
mod abi;
mod cells;
mod ffi;
mod guard;
mod jobend;
#[path = "../../../pace.rs"]
mod pace;
mod udf;

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use abi::Bridge;
use jobend::Session;

/// What [`Offer`] is offered. The Python package has the same numbers.
#[repr(C)]
enum Part {
    Error,
    Scalar,
    Table,
    Rule,
}

/// Takes a name, or the text of an error, and what a capsule should point to during the call.
type Offer = extern "C" fn(Part, *const c_char, usize, *const c_void);

/// Offers the functions and the rule of a new session, or else one error.
///
/// # Safety
/// `bridge` must be what libjobend's `jobend_bridge` returns.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobend_datafusion_parts(bridge: *const Bridge, offer: Offer) {
    let offer = |part, text: &str, pointer| offer(part, text.as_ptr().cast(), text.len(), pointer);
    // SAFETY: as the caller has promised.
    let session = match unsafe { Session::open(bridge) } {
        Ok(session) => Arc::new(session),
        Err(error) => {
            offer(Part::Error, &error, std::ptr::null());
            return;
        }
    };
    for function in session.functions() {
        let part = if function.columns().is_empty() { Part::Scalar } else { Part::Table };
        let name = function.name();
        let udf = ffi::ScalarUdf::export(udf::Udf::new(function));
        offer(part, &name, (&raw const udf).cast());
    }
    let rule = ffi::Rule::export(move |plan| guard::guard(plan, &session));
    offer(Part::Rule, "", (&raw const rule).cast());
}

/// For the interpreter's exit.
#[unsafe(no_mangle)]
extern "C" fn jobend_datafusion_wait_for_stragglers() {
    guard::wait_for_stragglers();
}
