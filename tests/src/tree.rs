//! All that a call can change about a folder and what is in it, in a form that compares.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A time before this was set on purpose, so it is the same in every run.
const LONG_AGO: i64 = 1_000_000_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Tree(BTreeMap<PathBuf, String>);

impl Tree {
    pub(crate) fn of(top: &Path) -> Self {
        let mut entries = BTreeMap::new();
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            if path.symlink_metadata().unwrap().is_dir() {
                waiting.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            }
            entries.insert(path.strip_prefix(top).unwrap().into(), describe(&path));
        }
        Self(entries)
    }

    /// Leaves out a folder, named from the top of the tree.
    pub fn without(mut self, folder: &str) -> Self {
        self.0.retain(|path, _| !path.starts_with(folder));
        self
    }
}

fn describe(path: &Path) -> String {
    let meta = path.symlink_metadata().unwrap();
    let mut text = format!("{:o} {}:{}", meta.mode(), meta.uid(), meta.gid());
    if meta.is_file() {
        text += &format!(" {} names '{}'", meta.nlink(), fs::read(path).unwrap().escape_ascii());
    }
    if let Ok(target) = fs::read_link(path) {
        text += &format!(" -> {}", target.display());
    }
    if meta.mtime() < LONG_AGO {
        text += &format!(" modified {}", meta.mtime());
    }
    let mut names = [0; 1024];
    if let Ok(length @ 1..) = rustix::fs::llistxattr(path, &mut names) {
        text += &format!(" attributes {}", names[..length].escape_ascii());
    }
    text
}
