//! Lints the Go client.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::workspace;
use crate::command::Run;
use crate::setup;

pub fn lint() -> Result<()> {
    setup::packages(&["golang-go"])?;
    let folder = workspace().join("clients/go");
    let unformatted = Command::new("gofmt").arg("-l").arg(&folder).read()?;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on {unformatted}");
    Command::new("go").args(["vet", "./..."]).current_dir(folder).run()
}
