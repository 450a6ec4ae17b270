//! Real workers and coordinators, on loopback. Whether a worker is busy is read from `/proc`.
#![cfg(all(feature = "distributed", feature = "cli", target_os = "linux"))]

#[path = "../datafusion/tpch/queries.rs"]
mod queries;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod cpu;
mod ends;
mod fleet;
mod results;
