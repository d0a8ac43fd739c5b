//! Tells the user's SSH remotes from those that a session put there. A session may edit
//! `.git/config`, so each leaves a note of what it found, where no session can write.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::{Local, optional};
use vaultsudo_common::keys::{Remote, Setup};
use vaultsudo_git::Config;
use vaultsudo_policy::shelf::USER_FOLDER;

const FOLDER: &str = "remotes";
/// The name of a whole note starts with its format's version.
const PREFIX: &str = "v1-";

#[derive(Serialize, Deserialize)]
struct Note {
    /// The workspace and its repository.
    folders: Vec<Bytes>,
    /// At launch.
    found: Vec<Remote>,
    /// `None` while the session runs, or if its end was not seen. Then any other remote may be its.
    added: Option<Vec<Remote>>,
}

/// The note of a running session.
pub struct Watch {
    note: Note,
    file: PathBuf,
    home: PathBuf,
    /// The user's own, and those that an ended session's note already names.
    settled: Vec<Remote>,
    /// Innermost first.
    made: Vec<PathBuf>,
}

impl Note {
    fn doubts(&self, remote: &Remote) -> bool {
        self.added.as_ref().map_or(!self.found.contains(remote), |added| added.contains(remote))
    }
}

impl Watch {
    /// Call before the session starts. On an error, no remote is known to be the user's.
    pub fn begin(home: &Path, workspace: &Path, git: &Config) -> io::Result<(Self, Setup)> {
        let repository = git.own.parent().and_then(|folder| folder.canonicalize().ok());
        let folders = [workspace.to_owned()].into_iter().chain(repository).map(Bytes::from);
        let note = Note { folders: folders.collect(), found: over_ssh(git), added: None };
        let store = home.join(USER_FOLDER).join(FOLDER);
        let earlier = notes_on(&store, &note.folders)?;

        let mut setup = Setup { urls: git.urls(), own: note.found.clone() };
        setup.own.retain(|remote| !earlier.iter().any(|note| note.doubts(remote)));
        // A host stays a git host when a session has taken its remote away.
        setup.urls.extend(earlier.iter().flat_map(|note| &note.found).map(Remote::to_string));
        let noted = earlier.into_iter().flat_map(|note| note.added).flatten();
        let settled = setup.own.iter().cloned().chain(noted).collect();

        let made = store.ancestors().take_while(|it| !it.exists()).map(Path::to_owned).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(&store)?;
        let draft = NamedTempFile::new_in(&store)?;
        let name = draft.path().file_name().unwrap_or_default().display();
        let file = store.join(format!("{PREFIX}{name}"));
        save(&note, draft, &file)?;
        Ok((Self { note, file, home: home.into(), settled, made }, setup))
    }

    /// Call once no process of the session is left. If this fails, the note stays open.
    pub fn end(mut self) -> io::Result<()> {
        let mut now = over_ssh(&Config::read(&Local, &self.home, self.note.folders[0].as_path()));
        let has_all = self.note.found.iter().all(|remote| now.contains(remote));
        now.retain(|remote| !self.settled.contains(remote));
        if has_all && now.is_empty() {
            fs::remove_file(&self.file)?;
            return self.made.iter().try_for_each(fs::remove_dir);
        }
        self.note.added = Some(now);
        save(&self.note, NamedTempFile::new_in(self.file.with_file_name(""))?, &self.file)
    }
}

fn over_ssh(git: &Config) -> Vec<Remote> {
    git.urls().iter().filter_map(|url| Remote::parse(url)).filter(Remote::is_plain).collect()
}

/// Of the sessions that could write in one of these folders.
fn notes_on(store: &Path, folders: &[Bytes]) -> io::Result<Vec<Note>> {
    let covers =
        |theirs: &Bytes| folders.iter().any(|it| it.as_path().starts_with(theirs.as_path()));
    let mut notes = Vec::new();
    for entry in optional(store.read_dir())?.into_iter().flatten() {
        let entry = entry?;
        // One that has gone since had nothing to tell.
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && let Some(text) = optional(fs::read(entry.path()))?
        {
            let unreadable = |_| io::Error::other(format!("delete {}", entry.path().display()));
            notes.push(serde_json::from_slice::<Note>(&text).map_err(unreadable)?);
        }
    }
    notes.retain(|note| note.folders.iter().any(covers));
    Ok(notes)
}

fn save(note: &Note, draft: NamedTempFile, file: &Path) -> io::Result<()> {
    fs::write(&draft, serde_json::to_vec(note)?)?;
    Ok(draft.persist(file).map(drop)?)
}
