//! The folders that a session's policy refers to.

use std::path::{Path, PathBuf};

use vaultsudo_common::Bytes;
use vaultsudo_common::disk::Disk;
use vaultsudo_common::layout::{Layout, PROGRAMS};
use vaultsudo_common::session::{Places, SCRATCH};

use crate::shelf::{PROJECT_FILE, PROJECT_STAGE, USER_FOLDER};
use crate::{Error, repository};

/// `home` and `workspace` are free of symlinks. `programs` is the folder of VaultSudo's own.
pub fn arrange(
    disk: &dyn Disk,
    home: PathBuf,
    workspace: Option<PathBuf>,
    layout: &Layout,
    programs: &Path,
) -> Result<Places, Error> {
    let is_too_wide = |at: &Path| home.starts_with(at) || SCRATCH.map(Path::new).contains(&at);
    if let Some(workspace) = workspace.as_deref().filter(|at| is_too_wide(at)) {
        let cause = "too wide for a workspace, since the agent could change all of it unasked. \
                     Name a project's folder with --workspace.";
        return Err(Error::new(Bytes::from(workspace).to_string(), cause.into()));
    }
    let repository = workspace.as_ref().and_then(|workspace| repository::find(disk, workspace));
    let repository = repository.filter(|at| !is_too_wide(at));

    let mut layouts = vec![layout.clone(), Layout::system()];
    layouts.dedup();
    let hidden = layouts.iter().flat_map(|at| {
        [at.audit(), at.state(), at.undo(), at.private(), at.wardens(), at.private_settings()]
    });
    let public = layouts.iter().flat_map(|at| {
        [at.policy(), at.undo_settings(), at.run().into(), at.public_key(), at.web_settings()]
    });
    let public = public.chain(layouts.iter().flat_map(|at| [at.signers(), at.latest_release()]));
    // A workspace that holds the programs is VaultSudo's own source, and must be able to build.
    let programs = PROGRAMS.iter().map(|name| programs.join(name)).filter(|program| {
        workspace.as_ref().is_none_or(|workspace| !program.starts_with(workspace))
    });
    let project = workspace.iter().flat_map(|at| [at.join(PROJECT_FILE), at.join(PROJECT_STAGE)]);
    let protected = public.chain(programs).chain(project).chain([home.join(USER_FOLDER)]);
    Ok(Places {
        hidden: hidden.map(Bytes::from).collect(),
        protected: protected.map(Bytes::from).collect(),
        home: home.into(),
        workspace: workspace.map(Bytes::from),
        repository: repository.map(Bytes::from),
        socket: layout.socket().into(),
    })
}

#[cfg(test)]
mod tests {
    use vaultsudo_common::disk::Local;

    use super::*;

    fn with_workspace(workspace: &str) -> Result<Places, Error> {
        let layout = Layout::under(Path::new("/srv/v"));
        arrange(
            &Local,
            "/home/sam".into(),
            Some(workspace.into()),
            &layout,
            Path::new("/src/v/target"),
        )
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
}
