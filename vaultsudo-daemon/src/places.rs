//! The folders that a session's policy refers to, as `vaultsudo-run` sees them.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::{Places, SCRATCH};
use vaultsudo_policy::Policy;

use crate::limits;
use crate::view::View;

const PROGRAMS: [&str; 6] = [
    "vaultsudo",
    "vaultsudo-run",
    "vaultsudod",
    "vaultsudo-launcher",
    "vaultsudo-supervisor",
    "vaultsudo-gateway",
];

impl View {
    pub fn compile(&self, rules: &[Rule], places: &Places) -> Result<Policy> {
        Ok(Policy::new(rules, places, |path| self.resolve(path).ok())?)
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
        arrange(home, workspace.transpose()?, layout, programs)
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

fn arrange(
    home: PathBuf,
    workspace: Option<PathBuf>,
    layout: &Layout,
    programs: &Path,
) -> Result<Places> {
    if let Some(workspace) = &workspace {
        ensure!(
            !home.starts_with(workspace) && !SCRATCH.map(Path::new).contains(&workspace.as_path()),
            "{} is too wide for a workspace: the agent could change all of it unasked. Name a \
             project's folder with --workspace.",
            Bytes::from(workspace.as_path())
        );
    }
    let mut layouts = vec![layout.clone(), Layout::system()];
    layouts.dedup();
    let hidden = layouts.iter().flat_map(|at| [at.audit(), at.state(), at.private(), at.wardens()]);
    let public = layouts.iter().flat_map(|at| [at.policy(), at.run().into(), at.public_key()]);
    // A workspace that holds the programs is VaultSudo's own source, and must be able to build.
    let programs = PROGRAMS.iter().map(|name| programs.join(name)).filter(|program| {
        workspace.as_ref().is_none_or(|workspace| !program.starts_with(workspace))
    });
    Ok(Places {
        home: home.into(),
        hidden: hidden.map(Bytes::from).collect(),
        protected: public.chain(programs).map(Bytes::from).collect(),
        workspace: workspace.map(Bytes::from),
        socket: layout.socket().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_workspace(workspace: &str) -> Result<Places> {
        let layout = Layout::under(Path::new("/srv/v"));
        arrange("/home/sam".into(), Some(workspace.into()), &layout, Path::new("/src/v/target"))
    }

    #[test]
    fn a_workspace_may_not_hold_the_home_folder() {
        for wide in ["/", "/home", "/home/sam", "/tmp"] {
            assert!(with_workspace(wide).is_err(), "{wide}");
        }
        for narrow in ["/home/sam/shop", "/home/sa", "/tmp/shop"] {
            assert!(with_workspace(narrow).is_ok(), "{narrow}");
        }
    }

    #[test]
    fn the_programs_are_protected_unless_they_are_the_project() {
        let daemon = Bytes::from("/src/v/target/vaultsudod");
        assert!(with_workspace("/src/shop").unwrap().protected.contains(&daemon));
        assert!(!with_workspace("/src/v").unwrap().protected.contains(&daemon));
    }

    #[test]
    fn a_private_daemon_hides_the_hosts_secrets_too() {
        let hidden = with_workspace("/src/shop").unwrap().hidden;
        assert!(hidden.contains(&"/srv/v/state".into()));
        assert!(hidden.contains(&"/var/lib/vaultsudo/state".into()));
    }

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
