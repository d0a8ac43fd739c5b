//! Guesses which folder a process is deleting, so that `rm -r` is one question. The guess only
//! chooses the question: what is approved is the folder that the request names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, OFlags};
use vaultsudo_common::Bytes;
use vaultsudo_common::action::Target;
use vaultsudo_common::session::SCRATCH;

use super::{Attempt, is_never};

const MAX_ARGV_BYTES: u64 = 1 << 20;
const MAX_DESCRIPTORS: usize = 1024;

impl Attempt<'_> {
    /// The folder that the delete of `path` seems to be a part of.
    pub(super) fn subtree(&mut self, path: &Path) -> Option<Target> {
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
        folders.retain(|folder| {
            !SCRATCH.iter().any(|shared| Path::new(shared).starts_with(folder))
                && !is_never(&self.guards.whole(folder))
        });
        let top = folders.iter().rfind(|folder| named.contains(**folder)).or_else(|| {
            // `rm -r FILE` has no folder open, and `find` keeps the one that it began in.
            let walked = folders.iter().take_while(|folder| open.contains(**folder)).last();
            walked.filter(|_| !named.contains(path))
        })?;
        self.tree(top)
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

pub fn is_recursive_rm(argv: &[Bytes]) -> bool {
    let is = |arg: &Bytes, name: &str| arg.as_path().file_name().is_some_and(|own| own == name);
    let args = match argv {
        [first, rm, args @ ..] if is(first, "busybox") && is(rm, "rm") => args,
        [rm, args @ ..] if is(rm, "rm") => args,
        _ => return false,
    };
    args.iter().map(|arg| &arg.0[..]).take_while(|&arg| arg != b"--").any(|arg| match arg {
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
