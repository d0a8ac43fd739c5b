//! The ways to put a file at a restricted name without writing to that name: moving it there,
//! moving a folder above it, or making its folder a repository.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, readlinkat};
use rustix::io::{Errno, Result};

use vaultsudo_common::{Bytes, Digest};

use super::survey::survey;
use super::{Guards, git, seal};
use crate::gate::{Objection, Versions, strictest};
use crate::view::{Stat, Views};

/// What a call would put under guarded names.
pub struct Arrivals {
    objection: Option<Objection>,
    /// Each file's present path, with a hash of its new name, type, mode and content.
    files: Vec<(PathBuf, Digest)>,
    /// What the call's two paths do not tell the person.
    notes: Vec<String>,
    versions: Vec<Arc<Versions>>,
    /// The call was approved, and is about to be performed.
    approved: bool,
}

impl Arrivals {
    pub fn new(approved: bool) -> Self {
        Self {
            objection: None,
            files: Vec::new(),
            notes: Vec::new(),
            versions: Vec::new(),
            approved,
        }
    }

    pub fn objection(&self) -> Option<Objection> {
        let detail = (!self.notes.is_empty()).then(|| self.notes.join("; "));
        self.objection.clone().map(|objection| Objection {
            detail,
            versions: self.versions.clone(),
            ..objection
        })
    }

    pub fn is_never(&self) -> bool {
        self.objection.as_ref().is_some_and(Objection::is_never)
    }

    fn note(&mut self, text: String) {
        const MOST: usize = 20;
        match self.notes.len() {
            ..MOST => self.notes.push(text),
            MOST => self.notes.push("and more".into()),
            _ => {}
        }
    }

    pub fn object(&mut self, mut objection: Option<Objection>) {
        if let Some(objection) = &mut objection {
            self.versions.append(&mut objection.versions);
        }
        self.objection = strictest([self.objection.take(), objection]);
    }

    /// Whether this file may get a new inode, so that its content must stand for it in the action.
    pub fn includes(&self, path: &Path) -> bool {
        self.files.iter().any(|file| file.0 == path)
    }

    /// One hash for all that arrives, if anything does.
    pub fn content(&self) -> Option<Digest> {
        let mut hashes: Vec<_> = self.files.iter().map(|(_, hash)| hash.0).collect();
        hashes.sort_unstable();
        (!hashes.is_empty()).then(|| Digest::of(hashes.as_flattened()))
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
        let objection = self.placing(views, to, stat.kind());
        if stat.is_folder() {
            all.object(objection);
            self.descendants(views, from, to, all)?;
            // A move to anywhere else is the person's to allow.
            let is_near = self.history.is_in_workspace(to) || self.scratch.owns(views, to);
            if all.objection.is_none() || is_near && !all.is_never() {
                all.object(self.exposure(views, from, to)?);
            }
        } else {
            let old = objection.as_ref().map(|_| seal::present(views, to));
            self.admit(views, (from, to), stat.kind(), &old.unwrap_or_default(), objection, all)?;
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
            let (now, as_ruled) = (folder.join(inside), folder.join(".git").join(inside));
            guards.admit(views, (&now, &as_ruled), kind, b"", Objection::of(ruling), all)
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
        let is_shared = super::scratch::is_hidden_top(to);
        let differ = |from: &Path, to: &Path| is_shared || policy.cursor(from) != policy.cursor(to);
        let ours = (self.scratch.owns(views, from), self.scratch.owns(views, to));
        // Rules know a repository's hooks by another path, which the cursors do not see.
        let new_hooks = git::under_dot_git(views, to).is_some();
        if !differ(from, to) && ours.0 == ours.1 && !new_hooks {
            return Ok(());
        }
        let same_names = from.file_name() == to.file_name() && !is_shared
            || policy.cursor(to).beneath().is_none();
        let mut arriving = Vec::new();
        let visit = |seen: &super::survey::Sighting| {
            let (old, new) = (from.join(seen.path), to.join(seen.path));
            let (before, after) =
                (self.placing(views, &old, seen.kind), self.placing(views, &new, seen.kind));
            let guard = |objection: &Option<Objection>| {
                objection.as_ref().filter(|o| o.guard.is_some()).map(|o| o.rule.name.clone())
            };
            // What stays under the same guard, by the same name, has been judged before.
            let kept = guard(&before).is_some()
                && (same_names && guard(&after) == guard(&before)
                    || git::under_dot_git(views, &old).is_some()
                        && after.as_ref().is_none_or(|o| o.guard.is_some()));
            if !kept {
                all.object(match seen.kind {
                    FileType::Socket => before,
                    _ => self.removal(views, &old, &Stat::at(seen.folder, seen.name)?),
                });
                match after {
                    Some(after) if after.guard.is_some() && !seen.kind.is_dir() => {
                        all.note(format!("this brings {}", Bytes::from(new.as_path())));
                        arriving.push((old.clone(), new.clone(), seen.kind, after));
                    }
                    after => all.object(after.filter(|after| after.guard.is_none())),
                }
            }
            Ok(differ(&old, &new))
        };
        survey(&views.open(from)?, visit, Err)?;
        arriving.into_iter().try_for_each(|(old, new, kind, after)| {
            self.admit(views, (&old, &new), kind, b"", Some(after), all)
        })
    }

    /// Against a folder taking an old repository along to where it could be deleted.
    fn exposure(&self, views: &Views, from: &Path, to: &Path) -> Result<Option<Objection>> {
        // What is inside the folder is the first to lose its cover.
        if !self.history.covers(from) || self.history.covers(&to.join("inner")) {
            return Ok(None);
        }
        let mut found = None;
        let visit = |seen: &super::survey::Sighting| {
            if seen.name == ".git" && found.is_none() {
                found = self.vital(&from.join(seen.path));
            }
            Ok(found.is_none() && seen.name != ".git")
        };
        survey(&views.open(from)?, visit, Err)?;
        Ok(found)
    }

    /// `old` is the content that the file replaces.
    fn admit(
        &mut self,
        views: &Views,
        (from, to): (&Path, &Path),
        kind: FileType,
        old: &[u8],
        objection: Option<Objection>,
        all: &mut Arrivals,
    ) -> Result<()> {
        let Some(objection) = objection else { return Ok(()) };

        let content = match kind {
            FileType::Directory if objection.guard.is_some() => return Ok(()),
            _ if objection.is_never() => Ok(Vec::new()),
            // Sealing is a write, so it is only for a file that the session may write anyway.
            FileType::RegularFile
                if (objection.guard.is_some() || all.approved)
                    && self.name(views, from).is_none() =>
            {
                seal::seal(views, &mut self.undo, from)
            }
            FileType::RegularFile => seal::read(views, from).map(|file| file.0),
            FileType::Symlink => {
                let target = Bytes(readlinkat(views.open(from)?, c"", Vec::new())?.into_bytes());
                all.note(format!("{} is a symlink to {target}", Bytes::from(from)));
                Ok(target.0)
            }
            _ => Ok(Vec::new()),
        };
        let content = match content {
            // Such a file is known by its inode alone.
            Err(Errno::FBIG | Errno::ACCESS) if objection.guard.is_none() => {
                all.object(Some(objection));
                return Ok(());
            }
            content => content?,
        };
        let mode = views.stat(from)?.0.stx_mode.to_be_bytes();
        let described = [&mode, &Digest::of(&content).0[..], to.as_os_str().as_encoded_bytes()];
        all.files.push((from.to_owned(), Digest::of(&described.concat())));
        let compared = kind.is_file() && !objection.is_never();
        all.object(if compared {
            self.against_content(views, Some(objection), to, old, &content)
        } else {
            Some(objection)
        });
        Ok(())
    }
}
