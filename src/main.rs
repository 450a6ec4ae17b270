//! The `jobend` command.

fn main() {}
