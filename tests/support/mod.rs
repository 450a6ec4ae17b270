//! Shared by the tests and benchmarks, each of which uses a part.
#![allow(dead_code)]

pub mod etl;
pub mod extension;
pub mod process;
pub mod tpch;
