//! The `jobend` command.

/// A stopped DataFusion query frees its memory several times sooner than with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    jobend::cli::main()
}
