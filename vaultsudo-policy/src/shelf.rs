//! The user's and the project's policy files, and the record of which project files are trusted.

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use vaultsudo_common::disk::{Disk, Way, optional};
use vaultsudo_common::session::Places;
use vaultsudo_common::{Bytes, Digest};

use crate::{Error, Source};

/// In the home folder. No session may change anything in it.
pub const USER_FOLDER: &str = ".config/vaultsudo";
/// In the workspace.
pub const PROJECT_FILE: &str = ".vaultsudo.toml";
/// Where the editor stages the next version of that file. No session may write it.
pub const PROJECT_STAGE: &str = ".vaultsudo.toml.new";
/// The most text that the user's files together, or the project's file, may hold.
pub const LOWER_BYTES: usize = 1 << 20;
/// As many symlinks as the kernel follows.
const LINKS: usize = 40;

/// What the files held at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shelf {
    pub user: Result<Vec<Source>, Error>,
    pub project: Result<Option<Source>, Error>,
    /// The hash of the project's file that the user has approved.
    pub trusted: Option<Digest>,
    /// The user's files as they really lie, and each symlink on the way to them.
    pub routes: Vec<PathBuf>,
}

/// The user's approval of one version of one workspace's file.
#[derive(Serialize, Deserialize)]
pub struct Trust {
    version: u32,
    workspace: Bytes,
    hash: Digest,
}

impl Trust {
    const VERSION: u32 = 1;

    pub fn path(home: &Path, workspace: &Bytes) -> PathBuf {
        home.join(USER_FOLDER).join(format!("trusted/{}.json", Digest::of(&workspace.0)))
    }

    pub fn text(workspace: &Bytes, file: &Source) -> String {
        let (workspace, hash) = (workspace.clone(), Digest::of(&file.bytes));
        serde_json::to_string(&Self { version: Self::VERSION, workspace, hash })
            .expect("it is plain data")
    }

    /// A record that cannot be read approves nothing.
    fn read(disk: &dyn Disk, path: &Path) -> Option<Digest> {
        let trust: Self = serde_json::from_slice(&disk.read(path, LOWER_BYTES).ok()?).ok()?;
        (trust.version == Self::VERSION).then_some(trust.hash)
    }
}

impl Shelf {
    pub fn read(disk: &dyn Disk, places: &Places) -> Self {
        let home = places.home.as_path();
        let folder = home.join(USER_FOLDER).join("policy.d");
        let called = format!("~/{USER_FOLDER}/policy.d");
        let names = policy_names(disk, &folder, &called);
        let trust = places.workspace.as_ref().map(|workspace| Trust::path(home, workspace));

        let files = names.iter().flatten().map(|name| folder.join(name.as_path()));
        let kept = files
            .chain(trust.clone())
            .chain([folder.clone(), home.join(USER_FOLDER).join("trusted")]);
        let mut routes: Vec<_> = kept.flat_map(|path| route(disk, &path)).collect();
        routes.sort();
        routes.dedup();
        Self {
            user: names.and_then(|names| read_each(disk, &folder, &called, &names, LOWER_BYTES)),
            project: places.workspace.as_ref().map_or(Ok(None), |at| project(disk, at.as_path())),
            trusted: trust.and_then(|path| Trust::read(disk, &path)),
            routes,
        }
    }

    pub fn is_trusted(&self) -> bool {
        matches!(&self.project, Ok(Some(file)) if self.trusted == Some(Digest::of(&file.bytes)))
    }
}

/// Like a shell's `*.toml`, this skips dot files: editors leave those about.
pub fn is_policy_name(name: &Bytes) -> bool {
    name.0.ends_with(b".toml") && !name.0.starts_with(b".")
}

/// The policy files in a folder, which may be missing, in order of name.
pub fn read_folder(disk: &dyn Disk, folder: &Path) -> Result<Vec<Source>, Error> {
    let called = Bytes::from(folder).to_string();
    read_each(disk, folder, &called, &policy_names(disk, folder, &called)?, crate::MAX_BYTES)
}

fn policy_names(disk: &dyn Disk, folder: &Path, called: &str) -> Result<Vec<Bytes>, Error> {
    let listed = optional(disk.list(folder)).map_err(|error| unreadable(called, &error))?;
    let mut names = listed.unwrap_or_default();
    names.retain(is_policy_name);
    names.sort();
    Ok(names)
}

fn read_each(
    disk: &dyn Disk,
    folder: &Path,
    called: &str,
    names: &[Bytes],
    mut room: usize,
) -> Result<Vec<Source>, Error> {
    let read = |file: &Bytes| {
        let name = format!("{called}/{file}");
        // The loader names the line where the limit is passed.
        let bytes = disk.read(&folder.join(file.as_path()), room + 1);
        let bytes = bytes.map_err(|error| unreadable(&name, &error))?;
        room = room.saturating_sub(bytes.len());
        Ok(Source { name, bytes })
    };
    names.iter().map(read).collect()
}

fn project(disk: &dyn Disk, workspace: &Path) -> Result<Option<Source>, Error> {
    let path = workspace.join(PROJECT_FILE);
    if disk.link(&path).is_some() {
        let cause =
            "this is a symlink, and a session could change what it leads to; make it a file";
        return Err(Error::new(PROJECT_FILE.into(), cause.into()));
    }
    let bytes = optional(disk.read(&path, LOWER_BYTES + 1));
    let bytes = bytes.map_err(|error| unreadable(PROJECT_FILE, &error))?;
    Ok(bytes.map(|bytes| Source { name: PROJECT_FILE.into(), bytes }))
}

pub(crate) fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::new(name.into(), format!("cannot read it: {error}"))
}

/// Each symlink that `path` passes through, and then where it ends. People keep their
/// configuration in a repository of dotfiles, which may well be an agent's workspace.
pub fn route(disk: &dyn Disk, path: &Path) -> Vec<PathBuf> {
    match disk.way(path) {
        Way::Plain | Way::Missing => vec![path.components().collect()],
        Way::Unsure => hops(disk, path).into_iter().map(|(at, _)| at).collect(),
    }
}

/// The [`route`], with what is left of the path at each point.
pub(crate) fn hops(disk: &dyn Disk, path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (mut route, mut at, mut ahead) = (Vec::new(), PathBuf::new(), path.to_owned());
    loop {
        let mut components = ahead.components();
        let Some(next) = components.next() else { break };
        let mut rest = components.as_path().to_owned();
        match next {
            Component::ParentDir => drop(at.pop()),
            Component::CurDir => {}
            _ => at.push(next),
        }
        if let Some(target) = disk.link(&at).filter(|_| route.len() < LINKS) {
            route.push((at.clone(), rest.clone()));
            at.pop();
            rest = target.join(rest);
        }
        ahead = rest;
    }
    route.push((at, PathBuf::new()));
    route
}
