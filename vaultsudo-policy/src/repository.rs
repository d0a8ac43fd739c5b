//! The git folder of a workspace that keeps it elsewhere: a linked worktree or a submodule.
//!
//! A session can write the workspace's `.git` file, so that file proves nothing. The folder that it
//! names counts only if it lies outside the workspace and points back.

use std::path::{Path, PathBuf};

use vaultsudo_common::Bytes;
use vaultsudo_common::disk::Disk;

const FILE_BYTES: usize = 64 << 10;

pub fn find(disk: &dyn Disk, workspace: &Path) -> Option<PathBuf> {
    let dot_git = disk.read(&workspace.join(".git"), FILE_BYTES).ok()?;
    let own = disk.resolve(&follow(workspace, dot_git.strip_prefix(b"gitdir: ")?)).ok()?;
    if own.starts_with(workspace) {
        return None;
    }
    let (repository, back) = of_worktree(disk, &own).or_else(|| of_submodule(disk, &own))?;
    let has = |name| disk.resolve(&repository.join(name)).is_ok();
    (disk.resolve(&back).ok()? == workspace && ["HEAD", "objects", "refs"].into_iter().all(has))
        .then_some(repository)
}

/// `REPOSITORY/worktrees/NAME/gitdir` holds the path of the worktree's `.git` file.
fn of_worktree(disk: &dyn Disk, own: &Path) -> Option<(PathBuf, PathBuf)> {
    let repository = own.parent().filter(|up| up.ends_with("worktrees"))?.parent()?;
    let dot_git = follow(own, &disk.read(&own.join("gitdir"), FILE_BYTES).ok()?);
    Some((repository.into(), dot_git.parent().filter(|_| dot_git.ends_with(".git"))?.into()))
}

/// A submodule's `core.worktree` holds its path. Only the form that git writes is recognised.
fn of_submodule(disk: &dyn Disk, own: &Path) -> Option<(PathBuf, PathBuf)> {
    let config = disk.read(&own.join("config"), FILE_BYTES).ok()?;
    let lines = config.strip_prefix(b"[core]\n")?.split(|&byte| byte == b'\n');
    let mut core = lines.take_while(|line| !line.trim_ascii_start().starts_with(b"["));
    Some((own.into(), follow(own, core.find_map(|line| line.strip_prefix(b"\tworktree = "))?)))
}

fn follow(from: &Path, line: &[u8]) -> PathBuf {
    from.join(Bytes::from(line.trim_ascii_end()).as_path())
}
