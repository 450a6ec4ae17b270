//! The loadable extension, built on first use.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// `libjobend` in the profile of this binary, or the file that `JOBEND_TEST_EXTENSION` names.
pub static EXTENSION: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(path) = std::env::var_os("JOBEND_TEST_EXTENSION") {
        return path.into();
    }
    let (profile, folder) =
        if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("loadable");
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/src/loadable/Cargo.toml");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--profile", profile, "--manifest-path", manifest, "--target-dir"]);
    let built = cargo.arg(&target).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    target.join(folder).join(format!("{DLL_PREFIX}jobend{DLL_SUFFIX}"))
});
