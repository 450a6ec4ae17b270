//! mimalloc, which DataFusion recommends, unless the environment names another allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::MiMalloc;

/// `system`, or `counted` for mimalloc with a record of the peak.
pub const VARIABLE: &str = "JOBEND_BENCH_ALLOCATOR";

#[derive(PartialEq)]
enum Kind {
    Mimalloc,
    Counted,
    System,
}

static KIND: LazyLock<Kind> = LazyLock::new(|| {
    // SAFETY: nothing here changes the environment. `std::env` would allocate.
    let name = unsafe {
        libc::getenv(c"JOBEND_BENCH_ALLOCATOR".as_ptr()).as_ref().map(|it| CStr::from_ptr(it))
    };
    match name.map(CStr::to_bytes) {
        Some(b"system") => Kind::System,
        Some(b"counted") => Kind::Counted,
        _ => Kind::Mimalloc,
    }
});
static IN_USE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

/// The most bytes that `work` added to the heap at any one time.
pub fn peak_of<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let before = IN_USE.load(Relaxed);
    PEAK.store(before, Relaxed);
    (work(), (PEAK.load(Relaxed) - before) as f64)
}

struct Chosen;

#[global_allocator]
static CHOSEN: Chosen = Chosen;

#[inline]
fn for_change_of(bytes: isize) -> &'static dyn GlobalAlloc {
    if *KIND == Kind::Counted {
        PEAK.fetch_max(IN_USE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
    if *KIND == Kind::System { &System } else { &MiMalloc }
}

// SAFETY: every call goes unchanged to one allocator, which is chosen before the first.
unsafe impl GlobalAlloc for Chosen {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { for_change_of(layout.size() as isize).alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { for_change_of(layout.size() as isize).alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            for_change_of(size as isize - layout.size() as isize).realloc(block, layout, size)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { for_change_of(-(layout.size() as isize)).dealloc(block, layout) }
    }
}
