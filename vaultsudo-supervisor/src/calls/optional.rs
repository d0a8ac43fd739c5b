//! Files that a program makes while it only reads, and does without if it cannot. Outside the
//! workspace they would turn each read into a question.

use std::path::Path;

use vaultsudo_common::Action;
use vaultsudo_common::action::Target;
use vaultsudo_policy::Reading;

use super::Attempt;
use super::entry::Entry;
use super::subtree::MAX_ARGV_BYTES;
use crate::gate::Objection;

const BYTECODE: &str = "__pycache__";
/// These take the index's lock only to refresh it.
const GIT_READS: [&str; 3] = ["describe", "diff", "status"];

impl Attempt<'_> {
    /// A rule that somebody wrote for the place still asks or refuses.
    pub(super) fn is_optional(&self, entry: &Entry, objection: &Option<Objection>) -> bool {
        let only_by_default = objection.as_ref().is_some_and(|it| it.is_default && !it.is_never());
        let Some(path) = entry.path.as_deref().filter(|_| only_by_default) else { return false };
        if path.ends_with(BYTECODE) {
            // In a new folder it may be a part of a copy.
            !self.guards.history.is_new(&entry.folder.stat) && self.is_python()
        } else if path.ends_with("index.lock") {
            self.git_verb().is_some_and(|verb| GIT_READS.contains(&verb.as_str()))
        } else {
            is_unfinished_bytecode(path) && self.is_python()
        }
    }

    fn is_python(&self) -> bool {
        let is_named = |exe: &Path| {
            exe.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
        };
        self.caller.link("exe").is_ok_and(|exe| is_named(exe.as_path()))
    }

    fn git_verb(&self) -> Option<String> {
        let path = self.caller.link("exe").ok()?;
        let run = Action::Run {
            names: vec![path.clone()],
            program: Target { path, folder: None, object: None },
            argv: self.caller.argv(MAX_ARGV_BYTES).ok()?,
            cwd: self.caller.link("cwd").ok()?,
            rider: None,
        };
        Reading::sole(&run).filter(|it| it.tool() == "git")?.verb.into_iter().next()
    }
}

/// `NAME.pyc.NUMBER`, which an import then renames.
fn is_unfinished_bytecode(path: &Path) -> bool {
    let stem = path.file_stem().map(Path::new);
    path.parent().is_some_and(|folder| folder.ends_with(BYTECODE))
        && stem.and_then(Path::extension).is_some_and(|end| end == "pyc")
}
