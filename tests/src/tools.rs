//! The real agents and build tools, which `cargo xtask test` installs from `tests/tools`.

use std::env;
use std::path::{Path, PathBuf};

/// Comes last, so that `python3` stays the system's.
pub const PATH: &str = "/srv/tools/node_modules/.bin:/srv/tools/python/bin:/srv/rust/bin";

fn folder() -> PathBuf {
    let installed = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools");
    env::var_os("VAULTSUDO_TOOLS").map_or_else(installed, PathBuf::from)
}

/// nginx and PostgreSQL. Most guests have neither, and run no test that starts one.
pub fn servers() -> Vec<(PathBuf, &'static str)> {
    let servers = Some(folder().join("servers")).filter(|servers| servers.is_dir());
    servers.map(|servers| (servers, "/srv/servers")).into_iter().collect()
}

/// Each folder, and where it appears on the scratch machine.
pub fn folders() -> [(PathBuf, &'static str); 2] {
    let tools = folder();
    assert!(tools.is_dir(), "{tools:?} is missing: run `cargo xtask test`");
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    [(tools, "/srv/tools"), (toolchain.into(), "/srv/rust")]
}
