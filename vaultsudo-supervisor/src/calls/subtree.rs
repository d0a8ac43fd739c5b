//! Guesses which folder a process is deleting, so that `rm -r` is one question. The guess only
//! chooses the question: what is approved is the folder that the request names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, OFlags};
use vaultsudo_common::Bytes;
use vaultsudo_common::action::Target;
use vaultsudo_common::session::SCRATCH;

use super::{Attempt, is_never};

pub const MAX_ARGV_BYTES: u64 = 1 << 20;
const MAX_DESCRIPTORS: usize = 1024;

impl Attempt<'_> {
    /// The folder that the delete of `path` seems to be a part of.
    pub(super) fn subtree(&mut self, path: &Path) -> Option<Target> {
        if let Some(top) = self.tried_top(path) {
            return self.tree(&top);
        }
        let argv = self.caller.argv(MAX_ARGV_BYTES).ok()?;
        let open = self.open_folders();
        let parent = path.parent()?;
        // Deleting one file does not take its folder being open.
        if !is_recursive_rm(&argv) && !open.contains(parent) {
            return None;
        }
        let cwd = self.caller.link("cwd").ok()?;
        let named: HashSet<PathBuf> = operands(&argv, cwd.as_path()).collect();
        let mut folders: Vec<&Path> = parent.ancestors().collect();
        folders.retain(|folder| !is_shared(folder) && !is_never(&self.guards.whole(folder)));
        let top = folders.iter().rfind(|folder| named.contains(**folder)).or_else(|| {
            // `rm -r FILE` has no folder open, and `find` keeps the one that it began in.
            let walked = folders.iter().take_while(|folder| open.contains(**folder)).last();
            walked.filter(|_| !named.contains(path))
        })?;
        self.tree(top)
    }

    /// The folder above `path` that the process has just failed to remove.
    pub(super) fn tried_top(&mut self, path: &Path) -> Option<PathBuf> {
        let pid = self.memory.recursion.has_tried().then(|| self.caller.pid().ok())??;
        let top = self.memory.recursion.top(pid, path.parent()?, self.gate.holds_approval());
        top.filter(|top| !is_shared(top))
    }

    /// The highest folder from which the process holds each folder open on the way to `path`, as
    /// Python's `rmtree` and Rust's `remove_dir_all` do. One open folder alone shows nothing.
    pub(super) fn walked_top(&mut self, path: &Path) -> Option<PathBuf> {
        if self.memory.recursion.has_looked(self.caller.tid, path) {
            return None;
        }
        // These hold the folder that they began in, whatever they delete.
        if self.caller.runs(&["rm", "find", "tar"]) {
            self.memory.recursion.looked(self.caller.tid, Path::new("/"));
            return None;
        }
        let (open, parent) = (self.open_folders(), path.parent()?);
        let top = parent.ancestors().take_while(|folder| open.contains(*folder)).last();
        let top = top.unwrap_or(parent);
        if self.guards.whole(top).is_none() {
            self.memory.recursion.looked(self.caller.tid, top);
        }
        (top != parent).then(|| top.into())
    }

    pub(super) fn tree(&self, top: &Path) -> Option<Target> {
        let object = Some(self.views.stat(top).ok()?.identity());
        Some(Target { path: top.into(), folder: None, object })
    }

    fn open_folders(&self) -> HashSet<PathBuf> {
        let descriptors = self.caller.entry("fd", OFlags::RDONLY).and_then(Dir::new);
        let names = descriptors.into_iter().flatten().flatten().take(MAX_DESCRIPTORS);
        let links = names.filter_map(|name| {
            self.caller.link(&format!("fd/{}", name.file_name().to_str().ok()?)).ok()
        });
        links.map(|link| link.as_path().to_owned()).collect()
    }
}

fn is_shared(folder: &Path) -> bool {
    SCRATCH.iter().any(|shared| Path::new(shared).starts_with(folder))
}

/// The arguments, if the command line is this program's.
pub fn arguments<'a>(argv: &'a [Bytes], program: &str) -> impl Iterator<Item = &'a [u8]> + Clone {
    let is = |arg: &Bytes, name: &str| arg.as_path().file_name().is_some_and(|own| own == name);
    let args = match argv {
        [first, own, args @ ..] if is(first, "busybox") && is(own, program) => args,
        [own, args @ ..] if is(own, program) => args,
        _ => &[],
    };
    args.iter().map(|arg| &arg.0[..])
}

/// A `find -delete` with no test that would spare a file.
pub fn is_unfiltered_find(argv: &[Bytes]) -> bool {
    const SPARE_NONE: [&[u8]; 6] =
        [b"-delete", b"-depth", b"-mindepth", b"-print", b"-xdev", b"-mount"];
    let mut words = arguments(argv, "find").filter(|word| word.starts_with(b"-"));
    words.clone().any(|word| word == b"-delete") && words.all(|word| SPARE_NONE.contains(&word))
}

pub fn is_recursive_rm(argv: &[Bytes]) -> bool {
    arguments(argv, "rm").take_while(|&arg| arg != b"--").any(|arg| match arg {
        [b'-', b'-', long @ ..] => b"recursive".starts_with(long),
        [b'-', letters @ ..] => letters.contains(&b'r') || letters.contains(&b'R'),
        _ => false,
    })
}

/// The real paths of the arguments that name something. A symlink at the end names only itself.
pub fn operands<'a>(argv: &'a [Bytes], cwd: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    argv.iter().skip(1).filter(|arg| !arg.0.is_empty()).filter_map(|arg| {
        let path = cwd.join(arg.as_path());
        if path.symlink_metadata().ok()?.is_symlink() {
            return Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        }
        path.canonicalize().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rm_is_recursive_in_each_spelling_and_only_before_the_dashes() {
        let recursive =
            |line: &str| is_recursive_rm(&line.split(' ').map(Bytes::from).collect::<Vec<_>>());
        for line in ["rm -rf a", "/bin/rm a -R", "rm --recur a", "busybox rm -fr a"] {
            assert!(recursive(line), "{line}");
        }
        for line in ["rm -f a", "rm -- -r", "rm --force r", "grep -r a"] {
            assert!(!recursive(line), "{line}");
        }
    }
}
