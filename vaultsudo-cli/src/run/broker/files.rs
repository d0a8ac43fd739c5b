//! The project's `.env` files, and the secrets in them.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, bail, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::broker::{Brought, Value};
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_policy::tokens::Token;

use super::dotenv::{self, Line};
use super::fate::{Fate, Judge};
use crate::outside;

const MAX_BYTES: usize = 1 << 20;
const MAX_STEPS: usize = 256;
/// These hold placeholders, and are there to be edited.
const SAMPLES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

pub struct Dotenv {
    /// With no symlink in it.
    pub path: PathBuf,
    pub content: Vec<u8>,
    /// The content with a control character for each byte that is not UTF-8, so offsets agree.
    text: String,
    /// As in [`Disguise::way`](vaultsudo_common::broker::Disguise::way).
    pub way: Vec<Bytes>,
}

/// A key, where a file sets it.
pub struct Key {
    pub at: usize,
    pub value: Value,
    /// None if it is only hidden, since no host may get it.
    pub brought: Option<Brought>,
}

/// `.env` and `.env.*`, in the current folder and each above it, up to the top of the workspace.
pub fn find(workspace: &Path, cwd: &Path, notes: &mut BTreeSet<String>) -> Result<Vec<Dotenv>> {
    let is_dotenv = |name: &str| {
        name == ".env" || name.starts_with(".env.") && !SAMPLES.iter().any(|it| name.ends_with(it))
    };
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    let between = cwd.ancestors().take_while(|folder| folder.starts_with(workspace));
    for folder in BTreeSet::from_iter(between.chain([workspace, cwd])) {
        let is_inside = folder.starts_with(workspace);
        let entries = unless_hidden(fs::read_dir(folder), folder, is_inside)?;
        for entry in entries.into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_dotenv) {
                let path = entry.path();
                if let Some(target) = unless_hidden(path.canonicalize(), &path, is_inside)? {
                    targets.entry(target).or_default().push(path);
                }
            }
        }
    }
    let mut found = Vec::new();
    for (path, names) in targets {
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
        let mut way = Vec::new();
        // A launch that finds a link in or beneath this folder also finds the file by its own name.
        let folder = path.parent().filter(|_| names.contains(&path));
        for name in names.iter().filter(|name| folder.is_none_or(|it| !name.starts_with(it))) {
            follow(PathBuf::new(), name, &mut way);
        }
        ensure!(
            way.len() < MAX_STEPS,
            "the links to {} take over {MAX_STEPS} steps. Link to it directly",
            Bytes::from(path)
        );
        let way = way.into_iter().filter(|step| !workspace.starts_with(step));
        let way = BTreeSet::from_iter(way).into_iter().map(Bytes::from).collect();
        let mend =
            |it: std::str::Utf8Chunk| it.valid().to_owned() + &"\x1a".repeat(it.invalid().len());
        found.push(Dotenv { text: content.utf8_chunks().map(mend).collect(), path, content, way });
    }
    Ok(found)
}

/// Where `path` leads from `here`. Adds each name that is looked up to `way`.
fn follow(mut here: PathBuf, path: &Path, way: &mut Vec<PathBuf>) -> PathBuf {
    for part in path.components() {
        match part {
            Component::ParentDir => _ = here.pop(),
            Component::Normal(name) => {
                here.push(name);
                way.push(here.clone());
                if let Some(target) = here.read_link().ok().filter(|_| way.len() < MAX_STEPS) {
                    here.pop();
                    here = follow(here, &target, way);
                }
            }
            Component::RootDir => here = "/".into(),
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    here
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

/// What a template has in the place of a vendor's key. As a secret, it would lock its line and be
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
    pub fn keys(&self, judge: &Judge, notes: &mut BTreeSet<String>) -> Vec<Key> {
        let (tracked, mut keys) = (LazyCell::new(|| self.tracked()), Vec::new());
        for Line { name, value, is_comment } in dotenv::lines(&self.text) {
            let at = value.as_ptr().addr() - self.text.as_ptr().addr();
            let note = match (judge.key(name, value), Value::parse(value.as_bytes())) {
                (Fate::Plain, _) => continue,
                _ if Token::named(name).is_some() && is_placeholder(value) => continue,
                // The session can read it from git, and a stand-in would show there as a change.
                _ if tracked.contains(value) => continue,
                (Fate::Brokered(brought), Ok(value)) => {
                    let brought = Some(Brought { is_from_file: true, ..brought });
                    keys.push(Key { at, value, brought });
                    judge.doubt(name)
                }
                (Fate::Dropped, Ok(value)) => {
                    keys.push(Key { at, value, brought: None });
                    judge.doubt(name).or(Some(format!(
                        "{name} is hidden, and no host may get it. Name one with \
                         `vaultsudo secret add {name} --to HOST`."
                    )))
                }
                (Fate::Kept(note), _) => Some(note),
                _ => Some(format!(
                    "{name} in {} cannot be brokered, so the session can read it.",
                    Bytes::from(self.path.as_path())
                )),
            };
            notes.extend(note.filter(|_| !is_comment));
        }
        keys
    }

    /// No two readers parse such a file alike, so any mention outside a comment counts.
    pub fn may_set(&self, name: &str) -> bool {
        let is_apart = |it: char| !it.is_ascii_alphanumeric() && it != '_';
        let lines = self.text.split(['\r', '\n']).filter(|it| !it.trim_start().starts_with('#'));
        lines.flat_map(|line| line.split(is_apart)).any(|word| word == name)
    }

    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        dotenv::lines(&self.text).filter(|line| !line.is_comment).map(|it| (it.name, it.value))
    }

    pub fn has(&self, text: &str) -> bool {
        self.text.contains(text)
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
