//! The guard in real hosts, under real signals.
//!
//! By itself this tests rusqlite, with jobend linked in and with `libjobend` loaded. `.ci/hosts`
//! installs the other hosts and names them in `JOBEND_TEST_HOSTS`.
#![cfg(feature = "cli")]

mod drivers {
    pub mod rust;
}
mod edges;
mod hooks;
mod host;
mod loading;
mod race;
mod shell;
mod signals;
mod statements;
#[path = "../support/mod.rs"]
mod support;
mod transactions;

/// Not a test of its own: the others start this binary again, as the rusqlite host.
#[test]
#[ignore = "started by the other tests"]
fn serve() {
    if let (Ok(database), extension) = (std::env::var("DATABASE"), std::env::var("EXTENSION")) {
        drivers::rust::serve(&database, extension.ok().as_deref());
    }
}
