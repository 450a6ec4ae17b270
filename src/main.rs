//! The `jobend` command.

fn main() -> std::process::ExitCode {
    jobend::cli::main()
}
