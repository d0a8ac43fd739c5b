//! What the workspace's repositories held when the session began.
//!
//! The agent can write in `.git`, so nothing there is believed for what it says. A file counts only
//! if its change time, which no call can set, is older than the session.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::time::{ClockId, clock_gettime};

use super::git::is_loose_object;
use crate::view::Stat;

const INDEX_HEADER: &[u8; 8] = b"\xfftOc\0\0\0\x02";
const ID_BYTES: usize = 20;

/// Where npm, CMake, Terraform and SwiftPM clone dependencies.
const FETCHED: [&str; 4] = ["node_modules", "_deps", ".terraform", ".build"];

pub struct History {
    workspace: Option<PathBuf>,
    /// Nanoseconds since 1970. Files are stamped with a clock that lags by up to a tick, so a stamp
    /// before the first is surely older than the session, and one after the second surely newer.
    began: (u64, u64),
    /// Old objects whose times the session has set since, as git does when it stores one again.
    freshened: HashSet<PathBuf>,
}

impl History {
    pub fn begin(workspace: Option<PathBuf>) -> Self {
        let now = |clock| {
            let now = clock_gettime(clock);
            now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
        };
        let began = (now(ClockId::RealtimeCoarse), now(ClockId::Realtime));
        Self { workspace, began, freshened: HashSet::new() }
    }

    /// Call before a file's times are set.
    pub fn freshening(&mut self, path: &Path) {
        if is_loose_object(path) && path.symlink_metadata().is_ok_and(|file| self.is_old(&file)) {
            self.freshened.insert(path.into());
        }
    }

    pub fn is_new(&self, file: &Stat) -> bool {
        file.identity().born.0 > self.began.1
    }

    pub fn is_in_workspace(&self, path: &Path) -> bool {
        self.workspace.as_ref().is_some_and(|top| path.starts_with(top))
    }

    /// Whether a repository with this work tree is the user's, and not a dependency's clone.
    pub fn covers(&self, work_tree: &Path) -> bool {
        let inner = self.workspace.as_ref().and_then(|top| work_tree.strip_prefix(top).ok());
        let is_fetched = |name| FETCHED.iter().any(|it| name == *it);
        inner.is_some_and(|inner| !inner.iter().rev().skip(1).any(is_fetched))
    }

    /// Whether this is a `.git` folder in the workspace that is older than the session.
    pub fn is_old_repository(&self, path: &Path) -> bool {
        path.ends_with(".git")
            && path.parent().is_some_and(|work_tree| self.covers(work_tree))
            && Stat::at(CWD, path)
                .is_ok_and(|git| git.is_folder() && git.identity().born.0 < self.began.0)
    }

    /// Whether git had stored this content before the session, for the work tree that `path` is in.
    /// For a copy of the project, that is the workspace.
    pub fn holds(&self, path: &Path, is_copy: bool, content: &[u8]) -> bool {
        // Git checks nothing out in there.
        if path.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
            return false;
        }
        let inside = |folder: &&Path| self.is_in_workspace(folder);
        let blob = gix_object::compute_hash(gix_hash::Kind::Sha1, gix_object::Kind::Blob, content);
        let Ok(id) = blob else { return false };
        let original = self.workspace.as_deref().filter(|_| is_copy);
        path.ancestors().take_while(inside).chain(original).filter_map(object_store).any(
            |objects| {
                let name = id.to_string();
                let loose = objects.join(&name[..2]).join(&name[2..]);
                let mut packs = fs::read_dir(objects.join("pack")).into_iter().flatten().flatten();
                loose.symlink_metadata().is_ok_and(|file| self.is_old(&file))
                    || loose.canonicalize().is_ok_and(|loose| self.freshened.contains(&loose))
                    || packs.any(|pack| self.index_lists(&pack.path(), id.as_bytes()) == Some(true))
            },
        )
    }

    fn is_old(&self, file: &fs::Metadata) -> bool {
        file.is_file()
            && (file.ctime() as u64 * 1_000_000_000 + file.ctime_nsec() as u64) < self.began.0
    }

    /// A version 2 pack index: a header, 256 running counts by first byte, then the sorted ids.
    fn index_lists(&self, index: &Path, id: &[u8]) -> Option<bool> {
        let named = index.extension()? == "idx" && index.symlink_metadata().ok()?.is_file();
        let index = File::open(named.then_some(index)?).ok()?;
        let mut head = [0; INDEX_HEADER.len() + 256 * 4];
        index.read_exact_at(&mut head, 0).ok()?;
        let counts = head.strip_prefix(INDEX_HEADER)?.as_chunks().0;
        let count = |byte: u8| u64::from(u32::from_be_bytes(counts[usize::from(byte)]));
        let (mut low, mut high) = (id[0].checked_sub(1).map_or(0, count), count(id[0]));
        while low < high {
            let (middle, mut listed) = (low.midpoint(high), [0; ID_BYTES]);
            index.read_exact_at(&mut listed, head.len() as u64 + middle * ID_BYTES as u64).ok()?;
            match listed[..].cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return Some(self.is_old(&index.metadata().ok()?)),
            }
        }
        Some(false)
    }
}

/// `.git/objects`, or for a linked worktree or a submodule the folder that `.git` leads to.
fn object_store(work_tree: &Path) -> Option<PathBuf> {
    let follow = |pointer: PathBuf, prefix: &str| {
        let small =
            pointer.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() < 4096);
        let text = fs::read_to_string(small.then_some(&pointer)?).ok()?;
        Some(pointer.parent()?.join(text.strip_prefix(prefix)?.trim_end()))
    };
    let git = follow(work_tree.join(".git"), "gitdir: ").unwrap_or_else(|| work_tree.join(".git"));
    let common = follow(git.join("commondir"), "").unwrap_or(git);
    Some(common.join("objects")).filter(|objects| objects.is_dir())
}
