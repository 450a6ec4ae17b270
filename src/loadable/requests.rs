//! The one export behind the Python package's `job` block.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::catch_unwind;

thread_local! {
    static REPLY: RefCell<CString> = RefCell::default();
}

/// Answers a request in JSON with JSON, which lasts until the thread's next request. `work` is the
/// body of a step, and gives 1 if it succeeded. The answer is null only after a panic.
///
/// # Safety
/// `request` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jobend_request(
    request: *const c_char,
    work: Option<extern "C" fn() -> c_int>,
) -> *const c_char {
    // SAFETY: the caller passes a C string.
    let request = unsafe { CStr::from_ptr(request) }.to_bytes();
    let reply = catch_unwind(|| {
        let reply = engine::serve_host(request, &|| work.is_some_and(|work| work() == 1));
        REPLY.set(CString::new(reply).unwrap_or_default());
        REPLY.with_borrow(|reply| reply.as_ptr())
    });
    reply.unwrap_or(std::ptr::null())
}
