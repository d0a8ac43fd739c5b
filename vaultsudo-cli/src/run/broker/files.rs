//! The project's `.env` files, and the secrets in them.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, bail, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::broker::Secret;
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_policy::tokens::Token;

use super::dotenv::{self, Line};
use super::fate::{Fate, Judge};
use crate::outside;

const MAX_BYTES: usize = 1 << 20;
/// These hold placeholders, and are there to be edited.
const SAMPLES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

pub struct Dotenv {
    /// With no symlink in it.
    pub path: PathBuf,
    pub content: Vec<u8>,
}

/// `.env` and `.env.*`, at the top of the workspace and in the current folder.
pub fn find(workspace: &Path, cwd: &Path, notes: &mut BTreeSet<String>) -> Result<Vec<Dotenv>> {
    let is_dotenv = |name: &str| {
        name == ".env" || name.starts_with(".env.") && !SAMPLES.iter().any(|it| name.ends_with(it))
    };
    let mut targets = BTreeSet::new();
    for folder in BTreeSet::from([workspace, cwd]) {
        let is_inside = folder.starts_with(workspace);
        let entries = unless_hidden(fs::read_dir(folder), folder, is_inside)?;
        for entry in entries.into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_dotenv) {
                let path = entry.path();
                targets.extend(unless_hidden(path.canonicalize(), &path, is_inside)?);
            }
        }
    }
    let mut found = Vec::new();
    for path in targets {
        // An earlier session could have linked the name to a file that sessions may not use.
        if !path.starts_with(workspace) {
            let path = Bytes::from(path);
            notes.insert(format!("{path} is outside the workspace, so it gets no stand-ins."));
            continue;
        }
        let is_ours =
            path.metadata().is_ok_and(|it| it.uid() == rustix::process::getuid().as_raw());
        let Some(content) = unless_hidden(Local.read(&path, MAX_BYTES + 1), &path, is_ours)? else {
            continue;
        };
        ensure!(
            content.len() <= MAX_BYTES,
            "{} is over {MAX_BYTES} bytes, too long to search for keys. Shorten or rename it",
            Bytes::from(path)
        );
        found.push(Dotenv { path, content });
    }
    Ok(found)
}

/// One session could take a permission away, so that no key is found, and the next give it back.
fn unless_hidden<T>(read: io::Result<T>, path: &Path, may_chmod: bool) -> Result<Option<T>> {
    match read {
        Err(error) if may_chmod && error.kind() == PermissionDenied => bail!(
            "cannot search {} for keys to hide from the session: {error}. Make it readable \
             with `chmod`",
            Bytes::from(path)
        ),
        read => Ok(read.ok()),
    }
}

/// What a template has in the place of a vendor's key. As a secret, it would lock the file and be
/// scrubbed from every README and answer that has the same words.
fn is_placeholder(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let is_filler = |word| ["your", "placeholder", "changeme"].contains(&word);
    let is_blank = value.split(['-', '_']).any(is_filler)
        || value.starts_with('<')
        || value.ends_with("...")
        || value.starts_with("https://");
    // A real key that is pasted beside such words is still hidden.
    is_blank && !value.contains(|it: char| it.is_ascii_digit())
}

impl Dotenv {
    pub fn secrets(&self, judge: &Judge, notes: &mut BTreeSet<String>) -> Vec<Secret> {
        let text = String::from_utf8_lossy(&self.content);
        let settings = dotenv::lines(&text).filter(|line| !line.is_comment);
        let settings: Vec<_> = settings.map(|it| (it.name.into(), it.value.into())).collect();
        let (tracked, mut secrets) = (LazyCell::new(|| self.tracked()), Vec::new());
        let file = Bytes::from(self.path.as_path());
        for Line { name, value, is_comment } in dotenv::lines(&text) {
            let note = match judge.key(name, value, &settings) {
                Fate::Plain => continue,
                _ if Token::named(name).is_some() && is_placeholder(value) => continue,
                // The session can read it from git, and a stand-in would show there as a change.
                _ if tracked.contains(value) => continue,
                Fate::Brokered(secret) => {
                    secrets.push(secret);
                    format!("{file} shows stand-ins and is read-only, unless you --keep its keys.")
                }
                _ if is_comment => continue,
                Fate::Kept(note) => note,
                Fate::Dropped => {
                    format!("{name} in {file} cannot be brokered, so the session can read it.")
                }
            };
            notes.insert(note);
        }
        secrets
    }

    /// The version in git's index, or nothing.
    fn tracked(&self) -> String {
        let (Some(folder), Some(name)) = (self.path.parent(), self.path.file_name()) else {
            return String::new();
        };
        let mut object = std::ffi::OsString::from(":./");
        object.push(name);
        // Neither a monitor nor a fetch may run a program that the repository names.
        let mut git = outside::command("/usr/bin/git");
        git.env("GIT_ALLOW_PROTOCOL", "none").current_dir(folder);
        let shown = git.args(["-c", "core.fsmonitor=", "cat-file", "blob"]).arg(object).output();
        shown.map(|shown| String::from_utf8_lossy(&shown.stdout).into()).unwrap_or_default()
    }
}
