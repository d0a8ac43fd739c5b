//! Which folder the command may change freely.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::session::SCRATCH;

/// The home folder, and the workspace that a session started here would have.
pub fn here() -> Result<(PathBuf, Option<PathBuf>)> {
    let home = home()?;
    let workspace = choose(None, &std::env::current_dir()?, &home)?;
    Ok((home, workspace))
}

pub fn home() -> Result<PathBuf> {
    let home = std::env::var_os("HOME").filter(|home| !home.is_empty());
    let home = PathBuf::from(home.context("HOME is not set. Set it to your home folder.")?);
    folder(&home).with_context(|| {
        format!("HOME must name an existing folder, and is {}", Bytes::from(home.as_path()))
    })
}

/// `cwd` and `home` are canonical, and so is the result.
pub fn choose(named: Option<&Path>, cwd: &Path, home: &Path) -> Result<Option<PathBuf>> {
    let Some(named) = named else {
        let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
        let mut candidates = repository.into_iter().chain([cwd]);
        return Ok(candidates.find(|folder| !is_too_wide(folder, home)).map(Path::to_owned));
    };
    let workspace = folder(named).with_context(|| {
        format!("--workspace must name an existing folder, and is {}", Bytes::from(named))
    })?;
    ensure!(
        !is_too_wide(&workspace, home),
        "{} is too wide to be a workspace: it takes in the home folder or a shared temporary \
         folder. Name a project's folder.",
        Bytes::from(workspace)
    );
    Ok(Some(workspace))
}

fn folder(path: &Path) -> Result<PathBuf> {
    let path = path.canonicalize()?;
    ensure!(path.is_dir(), "not a folder");
    Ok(path)
}

fn is_too_wide(folder: &Path, home: &Path) -> bool {
    let mut scratch = SCRATCH.iter().filter_map(|path| Path::new(path).canonicalize().ok());
    home.starts_with(folder) || scratch.any(|path| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn home_with(folders: &[&str]) -> (tempfile::TempDir, PathBuf) {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap().join("home");
        folders.iter().for_each(|folder| fs::create_dir_all(home.join(folder)).unwrap());
        (scratch, home)
    }

    #[test]
    fn the_nearest_repository_is_the_workspace() {
        let (_scratch, home) = home_with(&["shop/.git", "shop/src", "shop/linked/src"]);
        fs::write(home.join("shop/linked/.git"), "gitdir: elsewhere").unwrap();
        for top in ["shop", "shop/linked"].map(|top| home.join(top)) {
            assert_eq!(choose(None, &top.join("src"), &home).unwrap(), Some(top));
        }
    }

    #[test]
    fn a_repository_of_dotfiles_gives_way_to_the_current_folder() {
        let (_scratch, home) = home_with(&[".git", "notes"]);
        assert_eq!(choose(None, &home.join("notes"), &home).unwrap(), Some(home.join("notes")));
    }

    #[test]
    fn a_wide_folder_is_no_workspace_and_cannot_be_named() {
        let (_scratch, home) = home_with(&["shop"]);
        for wide in [&home, home.parent().unwrap(), Path::new("/"), Path::new("/tmp")] {
            assert_eq!(choose(None, wide, &home).unwrap(), None);
            assert!(choose(Some(wide), &home, &home).is_err());
        }
        std::os::unix::fs::symlink(&home, home.join("shop/link")).unwrap();
        assert!(choose(Some(&home.join("shop/link")), &home, &home).is_err());
    }
}
