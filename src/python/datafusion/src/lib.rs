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
mod stragglers;
mod udf;
mod workshop;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use abi::Bridge;
use guard::Purpose;
use jobend::Session;

/// The sessions by DataFusion's id. Their functions and their rule own them.
static SESSIONS: Mutex<BTreeMap<CString, Weak<Session>>> = Mutex::new(BTreeMap::new());

/// What [`Offer`] is offered. The Python package has the same numbers.
#[repr(C)]
enum Part {
    Error,
    Scalar,
    Table,
    Rule,
}

/// Takes a name, or the text of an error, and what a capsule should point to during the call.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Offer(extern "C" fn(Part, *const c_char, usize, *const c_void));

impl Offer {
    fn part<T>(self, part: Part, text: &str, value: &T) {
        self.0(part, text.as_ptr().cast(), text.len(), (&raw const *value).cast());
    }

    fn error(self, text: &str) {
        self.part(Part::Error, text, &());
    }
}

/// Offers the rule of the [`workshop`], which must have run before any other is used.
#[unsafe(no_mangle)]
extern "C" fn jobend_datafusion_workshop(offer: Offer) {
    offer.part(Part::Rule, "", &ffi::Rule::export(workshop::rule));
}

/// Offers the functions and the rule of the session `id`, or else one error.
///
/// # Safety
/// `bridge` must be what libjobend's `jobend_bridge` returns, and `id` a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobend_datafusion_parts(
    bridge: *const Bridge,
    id: *const c_char,
    offer: Offer,
) {
    // SAFETY: as the caller has promised.
    let (id, opened) = unsafe { (CStr::from_ptr(id), Session::open(bridge)) };
    let session = match opened {
        Ok(opened) => session(id).unwrap_or(Arc::new(opened)),
        Err(error) => return offer.error(&error),
    };
    lock(&SESSIONS).retain(|_, session| session.strong_count() > 0);
    lock(&SESSIONS).insert(id.into(), Arc::downgrade(&session));
    for function in session.functions() {
        let part = if function.columns().is_empty() { Part::Scalar } else { Part::Table };
        offer.part(part, &function.name(), &ffi::ScalarUdf::export(udf::Udf::new(function)));
    }
    offer.part(Part::Rule, "", &ffi::Rule::export(move |plan, _| guard::guard(plan, &session)));
}

/// Whether the session `id` is guarded.
///
/// # Safety
/// `id` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobend_datafusion_is_guarded(id: *const c_char) -> bool {
    // SAFETY: as the caller has promised.
    session(unsafe { CStr::from_ptr(id) }).is_some()
}

/// Whether the session `id` would refuse a write. Asking does not count as a stop.
///
/// # Safety
/// `id` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobend_datafusion_refuses_writes(id: *const c_char) -> bool {
    // SAFETY: as the caller has promised.
    session(unsafe { CStr::from_ptr(id) }).is_some_and(|session| session.refuses_new_work())
}

/// Offers the error with which the session `id` refuses a write, if it does.
///
/// # Safety
/// `id` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobend_datafusion_admit(id: *const c_char, offer: Offer) {
    // SAFETY: as the caller has promised.
    let session = session(unsafe { CStr::from_ptr(id) });
    if let Some(Err(error)) = session.map(|session| session.prepare(false).begin(0)) {
        offer.error(&error);
    }
}

/// Says what this thread's next plans are for, and gives what its last were for.
#[unsafe(no_mangle)]
extern "C" fn jobend_datafusion_plan_for(purpose: Purpose) -> Purpose {
    purpose.set()
}

/// For the interpreter's exit.
#[unsafe(no_mangle)]
extern "C" fn jobend_datafusion_wait_for_stragglers() {
    if workshop::Stock::get().is_ok_and(workshop::Stock::has_threads) {
        stragglers::wait();
    }
}

fn session(id: &CStr) -> Option<Arc<Session>> {
    lock(&SESSIONS).get(id)?.upgrade()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
