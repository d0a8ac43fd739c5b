//! The ways to bring a guarded file into being without writing to its name: moving it there,
//! moving a folder above it, or making its folder a repository.

use std::path::{Path, PathBuf};

use rustix::fs::{FileType, readlinkat};
use rustix::io::{Errno, Result};
use vaultsudo_common::Digest;
use vaultsudo_common::rule::Guard;

use super::survey::survey;
use super::{Guards, git, seal};
use crate::gate::{Objection, strictest};
use crate::view::{Stat, Views};

/// What a call would put under guarded names.
#[derive(Default)]
pub struct Arrivals {
    pub objection: Option<Objection>,
    /// Each file's present path, with the hash of its content or of its symlink's target.
    files: Vec<(PathBuf, Digest)>,
}

impl Arrivals {
    pub fn object(&mut self, objection: Option<Objection>) {
        self.objection = strictest([self.objection.take(), objection]);
    }

    /// Whether this file got a new inode, so that its content must stand for it in the action.
    pub fn includes(&self, path: &Path) -> bool {
        self.files.iter().any(|file| file.0 == path)
    }

    /// For one file, the SHA-256 of its content.
    pub fn content(&self) -> Option<Digest> {
        let mut files: Vec<_> = self.files.iter().map(|(path, hash)| (path, hash.0)).collect();
        files.sort();
        let line = |(path, hash): &(&PathBuf, [u8; 32])| {
            [path.as_os_str().as_encoded_bytes(), b"\0", hash].concat()
        };
        match files[..] {
            [] => None,
            [(_, hash)] => Some(Digest(hash)),
            _ => Some(Digest::of(&files.iter().flat_map(line).collect::<Vec<_>>())),
        }
    }
}

impl Guards {
    /// Judges the arrival at `to` of the file or folder that is now at `from`.
    pub fn arrival(
        &mut self,
        views: &Views,
        from: &Path,
        stat: &Stat,
        to: &Path,
        all: &mut Arrivals,
    ) -> Result<()> {
        let objection = match stat.kind() {
            FileType::Symlink => self.symlink(views, to),
            _ => self.name(views, to),
        };
        if stat.is_folder() {
            all.object(objection);
            self.descendants(views, from, to, all)?;
        } else {
            let old = if is_checked(&objection) {
                seal::read(views, to).map(|file| file.0)
            } else {
                Err(Errno::NOENT)
            };
            self.admit(views, from, stat.kind(), &old.unwrap_or_default(), objection, all)?;
        }
        self.completion(views, to, all)
    }

    /// Judges what becomes guarded if something new at `path` makes its folder a repository.
    pub fn completion(&mut self, views: &Views, path: &Path, all: &mut Arrivals) -> Result<()> {
        let Some(folder) = git::completed_by(views, path).filter(|up| !up.ends_with(".git")) else {
            return Ok(());
        };
        let ours = self.scratch.owns(views, folder);
        let mut admit = |guards: &mut Self, inside: &Path, kind| {
            let ruling = guards.policy.cursor(&folder.join(".git").join(inside)).write(ours);
            guards.admit(views, &folder.join(inside), kind, b"", Objection::of(ruling), all)
        };
        for name in git::GUARDED.map(Path::new) {
            let entry = match views.open(&folder.join(name)) {
                Err(Errno::NOENT) => continue,
                entry => entry?,
            };
            match Stat::of(&entry)?.kind() {
                FileType::Directory if name == "hooks" => {
                    survey(
                        &entry,
                        |seen| admit(self, &name.join(seen.path), seen.kind).map(|()| false),
                        Err,
                    )?;
                }
                kind => admit(self, name, kind)?,
            }
        }
        Ok(())
    }

    /// Looks only where the rules can tell the old place from the new.
    fn descendants(
        &mut self,
        views: &Views,
        from: &Path,
        to: &Path,
        all: &mut Arrivals,
    ) -> Result<()> {
        let policy = self.policy.clone();
        let differ = |from: &Path, to: &Path| policy.cursor(from) != policy.cursor(to);
        let ours = (self.scratch.owns(views, from), self.scratch.owns(views, to));
        // Rules know a repository's hooks by another path, which the cursors do not see.
        let new_hooks = git::under_dot_git(views, to).is_some();
        if !differ(from, to) && ours.0 == ours.1 && !new_hooks {
            return Ok(());
        }
        let mut arriving = Vec::new();
        let visit = |seen: &super::survey::Sighting| {
            let (old, new) = (from.join(seen.path), to.join(seen.path));
            let (before, after) = match seen.kind {
                FileType::Symlink => (self.symlink(views, &old), self.symlink(views, &new)),
                _ => (self.name(views, &old), self.name(views, &new)),
            };
            let guard = |objection: &Option<Objection>| objection.as_ref().and_then(|o| o.guard);
            // What was under guard and stays so has been judged before.
            let kept = guard(&before).is_some()
                && (guard(&after) == guard(&before)
                    || after.is_none() && git::under_dot_git(views, &old).is_some());
            if !kept {
                all.object(self.removal(views, &old, &Stat::at(seen.folder, seen.name)?));
                arriving.extend(after.map(|after| (old.clone(), seen.kind, after)));
            }
            Ok(differ(&old, &new))
        };
        survey(&views.open(from)?, visit, Err)?;
        arriving
            .into_iter()
            .try_for_each(|(old, kind, after)| self.admit(views, &old, kind, b"", Some(after), all))
    }

    /// `old` is the content that a checked file replaces.
    fn admit(
        &mut self,
        views: &Views,
        from: &Path,
        kind: FileType,
        old: &[u8],
        objection: Option<Objection>,
        all: &mut Arrivals,
    ) -> Result<()> {
        let Some(guard) = objection.as_ref().and_then(|objection| objection.guard) else {
            all.object(objection);
            return Ok(());
        };
        let content = match kind {
            FileType::Directory => return Ok(()),
            // Sealing is a write, so it is only for a file that the session may write anyway.
            FileType::RegularFile
                if self.name(views, from).is_none() && seal::is_exposed(views, from)? =>
            {
                seal::seal(views, from)?
            }
            FileType::RegularFile => seal::read(views, from)?.0,
            FileType::Symlink => readlinkat(views.open(from)?, c"", Vec::new())?.into_bytes(),
            _ => Vec::new(),
        };
        let checked = guard == Guard::GitConfig && kind == FileType::RegularFile;
        if !(checked && git::is_harmless_change(old, &content)) {
            all.object(objection);
        }
        all.files.push((from.to_owned(), Digest::of(&content)));
        Ok(())
    }
}

fn is_checked(objection: &Option<Objection>) -> bool {
    objection.as_ref().is_some_and(|objection| objection.guard == Some(Guard::GitConfig))
}
