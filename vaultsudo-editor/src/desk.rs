//! Whose policy is being edited, and the files that they have.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Release;
use vaultsudo_common::session::Places;
use vaultsudo_common::web;
use vaultsudo_policy::shelf::{USER_FOLDER, is_policy_name, read_folder};
use vaultsudo_policy::signed::{self, Proof};
use vaultsudo_policy::{Error, Source, arrange};

#[derive(Clone, Debug)]
pub struct Desk {
    pub layout: Layout,
    /// Free of symlinks.
    pub home: PathBuf,
    pub uid: u32,
    programs: PathBuf,
}

impl Desk {
    /// This process's.
    pub fn here() -> Result<Self> {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        Self::at(home.context("HOME must name an existing folder")?, Layout::from_env())
    }

    pub fn at(home: PathBuf, layout: Layout) -> Result<Self> {
        let mut programs = std::env::current_exe().context("cannot find this program's folder")?;
        programs.pop();
        Ok(Self { layout, home, uid: rustix::process::geteuid().as_raw(), programs })
    }

    pub fn places(&self, home: &Path, workspace: Option<&Path>) -> Result<Places, Error> {
        arrange(&Local, home.into(), workspace.map(Into::into), &self.layout, &self.programs)
    }

    /// No session can write in it.
    pub fn user_folder(&self) -> PathBuf {
        self.home.join(USER_FOLDER).join("policy.d")
    }

    /// The user's files and then the administrator's, as [`Self::open`] takes them.
    pub fn files(&self) -> Vec<String> {
        let mut files = Vec::new();
        for (layer, folder) in [("user", self.user_folder()), ("admin", self.layout.policy())] {
            let mut names = Local.list(&folder).unwrap_or_default();
            names.retain(is_policy_name);
            names.sort();
            let names = names.into_iter().filter_map(|name| String::from_utf8(name.0).ok());
            files.extend(names.map(|name| format!("{layer}/{name}")));
        }
        files
    }
}

/// A folder's files, which must be signed if `signers` exists.
pub fn read_signed(folder: &Path, signers: &Path) -> Result<(Vec<Source>, Option<Release>), Error> {
    let sources = read_folder(&Local, folder)?;
    let verify = |proof: Proof| {
        proof.verify(&sources, signed::latest(&Local, &Layout::from_env())?.as_slice())
    };
    let release = Proof::read(&Local, signers, folder)?.map(verify).transpose()?;
    Ok((sources, release))
}

/// The administrator's files, with the rule that `web.toml` makes.
pub fn administrators(layout: &Layout) -> Result<Vec<Source>, Error> {
    let (mut sources, _) = read_signed(&layout.policy(), &layout.signers())?;
    // The daemon reports a `web.toml` that it cannot use.
    let web = web::Settings::load(layout).ok().and_then(|it| it.policy());
    let courier = std::fs::read_to_string(layout.courier_rule()).ok();
    for (path, text) in [(layout.web_settings(), web), (layout.courier_settings(), courier)] {
        let name = path.display().to_string();
        sources.extend(text.map(|text| Source { name, bytes: text.into() }));
    }
    Ok(sources)
}

pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    Local.resolve(path).ok()
}
