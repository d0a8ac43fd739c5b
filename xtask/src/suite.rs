//! Test programs, as cargo builds them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::Run;

#[derive(Clone, Default)]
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
        build.args(names.iter().flat_map(|name| ["--test", name]));
        let mut built = Self::all(build, arguments)?;
        built.sort_by_key(|suite| names.iter().position(|name| *name == suite.name));
        Ok(built)
    }

    /// Each that this cargo command builds.
    pub fn all(mut build: Command, arguments: &[OsString]) -> Result<Vec<Self>> {
        build.args(["--workspace", "--message-format", "json-render-diagnostics"]);
        let messages = build.stderr(Stdio::inherit()).read()?;
        let messages = messages.lines().filter_map(|line| serde_json::from_str(line).ok());
        let suite = |message: Value| {
            let path = |key: &str| real(Path::new(message[key].as_str().unwrap_or_default()));
            Ok(Self {
                name: message["target"]["name"].as_str().unwrap_or_default().into(),
                program: path("executable")?,
                folder: path("manifest_path")?.with_file_name(""),
                arguments: arguments.into(),
            })
        };
        messages.filter(|message: &Value| message["profile"]["test"] == true).map(suite).collect()
    }

    /// The tests that its arguments select.
    pub fn list(&self) -> Result<Vec<String>> {
        let list = Command::new(&self.program).args(&self.arguments).arg("--list").read()?;
        Ok(list.lines().filter_map(|line| Some(line.strip_suffix(": test")?.into())).collect())
    }
}

pub fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}
