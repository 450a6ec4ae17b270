//! The DataFusion functions and guard, through the library.

mod engine;
mod plans;
mod providers;
mod raising;
mod random;
mod sessions;
mod stopping;
#[path = "../support/mod.rs"]
mod support;
mod tpch;
mod writes;
