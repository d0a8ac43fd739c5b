//! Lints and type-checks the Python, with the tools at the versions that `tests/verifier` pins.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{target, workspace};
use crate::command::Run;
use crate::setup;
use crate::tools::PYTHON;

pub fn lint() -> Result<()> {
    let source = workspace().join("tests/verifier");
    let folder = install(&source.join("lint-requirements.txt"))?;
    for whole in ["tests/verifier", "tests/mcp", "clients/python"] {
        check(&folder, &workspace().join(whole), &[])?;
    }
    // The libraries that these drive are not installed here.
    let unchecked = ["--ignore-missing-imports"];
    ["sdks", "frameworks", "receivers"]
        .iter()
        .try_for_each(|it| check(&folder, &source.with_file_name(it), &unchecked))
}

fn check(folder: &Path, source: &Path, for_mypy: &[&str]) -> Result<()> {
    let settings = "--config=../../tests/verifier/ruff.toml";
    let mypy = [&["mypy", "--strict", "."], for_mypy].concat();
    for arguments in
        [&["ruff", "format", "--check", settings][..], &["ruff", "check", settings], &mypy]
    {
        // As modules, since the scripts in `bin` break when the checkout moves.
        Command::new(folder.join("bin/python"))
            .arg("-m")
            .args(arguments)
            .env("RUFF_NO_CACHE", "true")
            .env("MYPY_CACHE_DIR", folder.join("mypy-cache"))
            .current_dir(source)
            .run()?;
    }
    Ok(())
}

/// Returns their folder, which is filled again whenever the pins change.
fn install(requirements: &Path) -> Result<PathBuf> {
    let folder = target()?.join("python-lint");
    let (pins, stamp) = (fs::read_to_string(requirements)?, folder.join("installed"));
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(folder);
    }
    eprintln!("xtask: installing ruff and mypy");
    setup::packages(&["python3", "python3-venv"])?;
    Command::new(PYTHON).args(["-m", "venv", "--clear"]).arg(&folder).run()?;
    Command::new(folder.join("bin/python"))
        .args(["-m", "pip", "install", "--quiet", "--requirement"])
        .arg(requirements)
        .run()
        .context("cannot install ruff and mypy from PyPI")?;
    fs::write(stamp, pins)?;
    Ok(folder)
}
