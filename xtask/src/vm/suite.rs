//! The test programs that a guest runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use super::real;
use crate::command::Run;

pub struct Suite {
    pub name: String,
    pub program: PathBuf,
    /// Its package's folder, where cargo would run it.
    pub folder: PathBuf,
    pub arguments: Vec<OsString>,
}

impl Suite {
    /// `build` is a `cargo build` that names no target yet.
    pub fn build(
        mut build: Command,
        names: &[String],
        arguments: &[OsString],
    ) -> Result<Vec<Self>> {
        build.args(["--workspace", "--message-format", "json-render-diagnostics"]);
        build.args(names.iter().flat_map(|name| ["--test", name]));
        let messages = build.stderr(Stdio::inherit()).read()?;
        let messages = messages.lines().filter_map(|line| serde_json::from_str(line).ok());
        let built: Vec<Value> = messages.collect();
        let find = |name: &String| {
            let is_it = |m: &&Value| m["target"]["name"] == *name && m["profile"]["test"] == true;
            let message = built.iter().find(is_it).with_context(|| format!("no suite {name}"))?;
            let path = |key: &str| real(Path::new(message[key].as_str().unwrap_or_default()));
            Ok(Self {
                name: name.clone(),
                program: path("executable")?,
                folder: path("manifest_path")?.with_file_name(""),
                arguments: arguments.into(),
            })
        };
        names.iter().map(find).collect()
    }

    /// The tests that its arguments select.
    pub fn list(&self) -> Result<Vec<String>> {
        let list = Command::new(&self.program).args(&self.arguments).arg("--list").read()?;
        Ok(list.lines().filter_map(|line| Some(line.strip_suffix(": test")?.into())).collect())
    }
}
