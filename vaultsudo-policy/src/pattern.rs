//! The syntax of a path pattern.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use smallvec::SmallVec;
use vaultsudo_common::glob::{Glob, Text};

const WORKSPACE: &str = "{workspace}";
const REPOSITORY: &str = "{repository}";
/// These stand for themselves only behind a backslash.
pub(crate) const SPECIAL: [char; 8] = ['\\', '*', '?', '[', ']', '{', '}', ','];

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub base: Base,
    /// The components before the first wildcard, relative to `base`.
    pub prefix: PathBuf,
    /// The others. `AnyDepth` never comes last, or twice in a row.
    pub rest: SmallVec<[Part; 2]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Base {
    Root,
    Home,
    Workspace,
    Repository,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Name(Text),
    Glob(Glob),
    /// `**`: any number of components, or none.
    AnyDepth,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (base, tail) = match text.split_once('/').unwrap_or((text, "")) {
            ("", tail) if !text.is_empty() => (Base::Root, tail),
            ("**", _) => (Base::Root, text),
            ("~", tail) => (Base::Home, tail),
            (WORKSPACE, tail) => (Base::Workspace, tail),
            (REPOSITORY, tail) => (Base::Repository, tail),
            _ => return Err("a path must start with `/`, `~/`, `{workspace}/` or `**/`".into()),
        };
        if let Some(place) = [WORKSPACE, REPOSITORY].into_iter().find(|it| tail.contains(it)) {
            return Err(format!("`{place}` can only start a path"));
        }
        if text.ends_with(char::is_whitespace) || text.contains('\0') {
            return Err("a path cannot end in a space or hold a NUL; remove it".into());
        }

        let mut pattern = Self { base, prefix: PathBuf::new(), rest: SmallVec::new() };
        for component in tail.split('/').filter(|component| !component.is_empty()) {
            match Part::parse(component)? {
                Part::Name(name) if *name == *b"." => {}
                Part::Name(name) if *name == *b".." => {
                    return Err("a path cannot hold `..`; name the folder directly".into());
                }
                Part::Name(name) if pattern.rest.is_empty() => {
                    pattern.prefix.push(OsStr::from_bytes(&name));
                }
                Part::AnyDepth if pattern.rest.last() == Some(&Part::AnyDepth) => {}
                part => pattern.rest.push(part),
            }
        }
        // A pattern covers what is beneath it anyway.
        if pattern.rest.last() == Some(&Part::AnyDepth) {
            pattern.rest.pop();
        }
        Ok(pattern)
    }

    pub fn is_literal(&self) -> bool {
        self.rest.is_empty()
    }
}

impl Part {
    pub fn parse(component: &str) -> Result<Self, String> {
        if component == "**" {
            return Ok(Self::AnyDepth);
        }
        if component.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
            return Ok(Self::Name(Text::from_slice(component.as_bytes())));
        }
        let glob = Glob::parse(component)?;
        Ok(glob.literal().map_or(Self::Glob(glob), Self::Name))
    }
}

/// Text in which nothing is a wildcard.
pub fn escape(text: &str) -> String {
    let escaped = |c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escaped).collect()
}

/// A pattern for this path. A byte that is not UTF-8 becomes `?`, so the pattern for such
/// a path may serve only to restrict.
pub(crate) fn covering(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text += &escape(chunk.valid());
        text += &"?".repeat(chunk.invalid().len());
    }
    text
}
