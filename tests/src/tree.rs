//! All that a call can change about a folder and what is in it, in a form that compares.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A time before this was set on purpose, so it is the same in every run.
const LONG_AGO: i64 = 1_000_000_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Tree(BTreeMap<PathBuf, String>);

impl Tree {
    /// Also has every modification time, and which names share an inode.
    pub fn exact(top: &Path) -> Self {
        let mut tree = Self::of(top);
        let mut first_names = BTreeMap::new();
        for (path, text) in &mut tree.0 {
            let meta = top.join(path).symlink_metadata().unwrap();
            let first = first_names.entry(meta.ino()).or_insert(path);
            *text += &format!(" at {}.{:09}, as {first:?}", meta.mtime(), meta.mtime_nsec());
        }
        tree
    }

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

    /// One line for each entry that the other tree lacks or describes otherwise, and the reverse.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let paths: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        let pairs = paths.into_iter().map(|path| (path, self.0.get(path), other.0.get(path)));
        let unequal = pairs.filter(|(_, ours, theirs)| ours != theirs);
        unequal.map(|(path, ours, theirs)| format!("{path:?}: {ours:?}, not {theirs:?}")).collect()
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
    if !meta.is_dir() {
        text += &format!(" {} names", meta.nlink());
    }
    if meta.is_file() {
        text += &format!(" '{}'", fs::read(path).unwrap().escape_ascii());
    }
    if let Ok(target) = fs::read_link(path) {
        text += &format!(" -> {target:?}");
    }
    if meta.mtime() < LONG_AGO {
        text += &format!(" modified {}.{:09}", meta.mtime(), meta.mtime_nsec());
    }
    let (mut names, mut value) = ([0; 4096], [0; 4096]);
    let length = rustix::fs::llistxattr(path, &mut names).unwrap_or_default();
    let names = names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty());
    for name in names.collect::<BTreeSet<_>>() {
        let length = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        text += &format!(" {}='{}'", name.escape_ascii(), value[..length].escape_ascii());
    }
    text
}
