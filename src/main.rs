//! The `jobend` command.

// A dependency cannot hang on two features, and without DataFusion this one only slows the start.
#[cfg(not(feature = "datafusion"))]
use mimalloc as _;

/// A stopped DataFusion query frees its memory sooner than with glibc's allocator.
#[cfg(feature = "datafusion")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    jobend::cli::main()
}
