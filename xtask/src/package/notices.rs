//! The licences of the crates that are linked into the programs. Most ask to go with each copy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use vaultsudo_common::layout::PROGRAMS;

use crate::cargo::cargo;
use crate::command::Run;

const NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// Each text once, under the crates that have it.
pub fn gather() -> Result<String> {
    let mut crates_by_text = BTreeMap::<String, BTreeSet<String>>::new();
    for (folder, target) in [(".", "host-tuple"), ("vaultsudo-ebpf", "bpfel-unknown-none")] {
        let mut ask = cargo();
        ask.args(["metadata", "--locked", "--format-version", "1", "--filter-platform", target]);
        let printed = ask.args(["--manifest-path", &format!("{folder}/Cargo.toml")]).read()?;
        let metadata: Value = serde_json::from_str(&printed)?;
        for package in linked(&metadata).filter(|package| !package["source"].is_null()) {
            let [name, version, licence] =
                ["name", "version", "license"].map(|key| text(&package[key]));
            let folder = Path::new(text(&package["manifest_path"])).with_file_name("");
            for text in texts(&folder).with_context(|| format!("cannot read {name}'s licence"))? {
                crates_by_text
                    .entry(text)
                    .or_default()
                    .insert(format!("{name} {version}: {licence}"));
            }
        }
    }
    let mut notices = String::from("VaultSudo's programs contain these Rust crates.\n");
    for (text, crates) in crates_by_text {
        write!(notices, "\n{:=<80}\n{}\n\n{text}\n", "", Vec::from_iter(crates).join("\n"))?;
    }
    Ok(notices)
}

/// The programs' packages and all that they depend on, but not for building or testing.
fn linked(metadata: &Value) -> impl Iterator<Item = &Value> {
    let is_program = |package: &&Value| {
        list(&package["targets"]).any(|target| PROGRAMS.contains(&text(&target["name"])))
    };
    let roots = list(&metadata["packages"]).filter(is_program).map(|package| &package["id"]);
    let mut queue: Vec<_> = roots.chain([&metadata["resolve"]["root"]]).map(text).collect();
    let mut found = BTreeSet::new();
    while let Some(id) = queue.pop() {
        if found.insert(id) {
            let node = list(&metadata["resolve"]["nodes"]).filter(|node| node["id"] == id);
            let is_linked = |dep: &&Value| list(&dep["dep_kinds"]).any(|it| it["kind"].is_null());
            let deps = node.flat_map(|node| list(&node["deps"])).filter(is_linked);
            queue.extend(deps.map(|dep| text(&dep["pkg"])));
        }
    }
    list(&metadata["packages"]).filter(move |package| found.contains(text(&package["id"])))
}

fn texts(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if NAMES.iter().any(|start| name.starts_with(start)) && entry.path().is_file() {
            texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).trim_end().into());
        }
    }
    if texts.is_empty() {
        texts.push("These name their licence, and come with no text of it.".into());
    }
    Ok(texts)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
