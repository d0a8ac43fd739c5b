//! The folders that a session's policy refers to, as `vaultsudo-run` sees them.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::Disk;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_policy::{Policy, arrange};

use crate::limits;
use crate::view::View;

impl View {
    pub fn compile(&self, rules: &[Rule], places: &Places) -> Result<Policy> {
        Ok(Policy::new(rules, places, |path| self.locate(path))?)
    }

    pub fn places(
        &self,
        home: &Bytes,
        workspace: Option<&Bytes>,
        layout: &Layout,
        programs: &Path,
    ) -> Result<Places> {
        let home = match self.resolve_folder(home) {
            // Service accounts have no home, and need none.
            Err(error) if error.kind() == ErrorKind::NotFound => home.as_path().into(),
            found => found.with_context(|| format!("cannot use {home} as the home folder"))?,
        };
        let workspace = workspace.map(|path| {
            self.resolve_folder(path).with_context(|| format!("cannot use {path} as the workspace"))
        });
        Ok(arrange(self, home, workspace.transpose()?, layout, programs)?)
    }

    fn resolve_folder(&self, path: &Bytes) -> io::Result<PathBuf> {
        self.resolve(&path.as_path().join("."))
    }
}

pub fn check_spelling(path: &Bytes) -> Result<()> {
    ensure!(path.0.len() < limits::PATH_BYTES, "a path is over {} bytes", limits::PATH_BYTES);
    let climbs = path.as_path().components().any(|part| part == Component::ParentDir);
    ensure!(
        path.as_path().is_absolute() && !climbs && !path.0.contains(&0),
        "\"{path}\" is not an absolute path without `..`. Check HOME and --workspace."
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_symlink_to_the_home_folder_is_no_narrower() {
        let scratch = tempfile::tempdir().unwrap();
        let link = scratch.path().join("shop");
        std::os::unix::fs::symlink(scratch.path(), &link).unwrap();
        let (home, workspace) = (scratch.path().into(), link.into());
        let places = crate::view::survey_as_root(move |view| {
            view.places(&home, Some(&workspace), &Layout::system(), Path::new("/bin"))
        });
        assert!(places.await.unwrap_err().to_string().contains("too wide"));
    }

    #[test]
    fn odd_spellings_are_refused() {
        for odd in ["", "shop", "/a/../b", "/a\0b", &"/a".repeat(3000)] {
            assert!(check_spelling(&odd.into()).is_err(), "{odd}");
        }
    }
}
