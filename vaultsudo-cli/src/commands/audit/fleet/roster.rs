//! Matches keys and bundles by the host in their names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use vaultsudo_audit::VerifyingKey;

use super::name;
use crate::commands::audit::bundle::read_key;

pub struct Host {
    pub name: String,
    pub key: Result<VerifyingKey, String>,
    pub bundles: Vec<PathBuf>,
}

/// Each host that has a key or a bundle, in order of name.
pub fn call(keys: &Path, given: &[PathBuf]) -> Result<Vec<Host>> {
    let mut hosts = BTreeMap::new();
    for path in files(keys, "pub")? {
        let key = read_key(&path).map_err(|cause| format!("{cause:#}"));
        hosts.insert(host_of(&path), Host { name: host_of(&path), key, bundles: Vec::new() });
    }
    ensure!(!hosts.is_empty(), "{} has no HOST.pub. Copy each host's audit.pub there.", name(keys));
    for path in given {
        ensure!(path.exists(), "{} does not exist", name(path));
        for path in if path.is_dir() { files(path, "bundle")? } else { vec![path.clone()] } {
            let host = hosts.entry(host_of(&path)).or_insert_with_key(|host| Host {
                name: host.clone(),
                key: Err(format!("there is no {host}.pub in {}", name(keys))),
                bundles: Vec::new(),
            });
            host.bundles.push(path);
        }
    }
    Ok(hosts.into_values().collect())
}

/// Like a shell's `*.EXTENSION`.
fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.with_context(|| format!("cannot list {}", name(folder)))?;
    let is_wanted = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == extension) && !host_of(path).starts_with('.')
    };
    Ok(entries.iter().map(fs::DirEntry::path).filter(is_wanted).collect())
}

fn host_of(path: &Path) -> String {
    name(Path::new(path.file_stem().unwrap_or_default()))
}
