//! All-or-nothing output on DataFusion, from Rust and from `jobend run`.
#![cfg(feature = "datafusion")]

#[path = "../support/mod.rs"]
mod support;

mod files;
mod transactions;
