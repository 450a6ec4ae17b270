//! All-or-nothing output on DataFusion, from Rust and from `jobend run`.
#![cfg(all(feature = "datafusion", feature = "cli"))]

#[path = "../support/mod.rs"]
mod support;

mod files;
mod resuming;
mod running;
mod script;
mod transactions;
mod trials;
