//! The supervisor's side of undo. Nothing is opened or made until the session's first change.

mod attend;
pub mod steps;

use std::collections::HashSet;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::thread::Thread;

use rustix::io::Errno;
use vaultsudo_common::session::Charter;
use vaultsudo_common::undo::{Answer, Taken};
use vaultsudo_common::wire;
use vaultsudo_undo::{About, Call, Recorder, Store, Time};

pub use self::attend::attend;

/// The rule that a question cites if what it asks about could not be kept.
pub const RULE: &str = "cannot-be-undone";

pub struct Undo {
    /// None if undo is turned off, and once the session is over.
    store: Option<Store>,
    about: About,
    /// The workspace, and its repository if that is elsewhere.
    project: Vec<PathBuf>,
    pub tmpdir: PathBuf,
    pub recorder: Option<Recorder>,
    /// The places that would be of no interest, had not something of the project been moved there.
    pub strays: HashSet<PathBuf>,
    pub steps: steps::Steps,
    /// The last file that could not be kept, and why.
    failed: Option<(PathBuf, String)>,
    /// Until [`attend`] takes it.
    socket: Option<UnixListener>,
    /// That thread, while it sleeps.
    sleeper: Option<Thread>,
    is_active: bool,
}

impl Undo {
    pub fn new(charter: &Charter, tmpdir: PathBuf) -> Self {
        let Charter { session, places, undo, .. } = charter;
        let project = places.workspace.iter().chain(&places.repository);
        Self {
            store: undo.as_ref().map(|it| Store::at(it.store.as_path())),
            about: About {
                session: session.id.clone(),
                parent: session.parent.clone(),
                workspace: places.workspace.clone(),
                started: Time::now(),
                quota: undo.as_ref().map_or(0, |it| it.quota),
                keep_seconds: undo.as_ref().map_or(0, |it| it.keep_seconds),
            },
            project: project.map(|it| it.as_path().into()).collect(),
            tmpdir,
            recorder: None,
            strays: HashSet::new(),
            steps: steps::Steps::default(),
            failed: None,
            socket: None,
            sleeper: None,
            is_active: false,
        }
    }

    pub fn is_on(&self) -> bool {
        self.store.is_some()
    }

    pub fn is_in_project(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_encoded_bytes();
        let is_in = |top: &PathBuf| {
            let rest = bytes.strip_prefix(top.as_os_str().as_encoded_bytes());
            rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
        };
        self.is_on() && (self.project.iter().any(is_in) || self.has_strayed(path))
    }

    pub fn has_strayed(&self, path: &Path) -> bool {
        !self.strays.is_empty() && path.ancestors().any(|up| self.strays.contains(up))
    }

    fn recorder(&mut self) -> io::Result<&mut Recorder> {
        if self.recorder.is_none() {
            let store =
                self.store.as_ref().ok_or_else(|| io::Error::other("undo is turned off"))?;
            // The caller's umask is in force, and could shut the user out of their own record.
            let mask = rustix::process::umask(rustix::fs::Mode::empty());
            let begun = Recorder::begin(store, self.about.clone()).inspect(|recorder| {
                let socket = recorder.record().socket();
                self.socket = wire::at_socket(&socket, |path| UnixListener::bind(path)).ok();
            });
            rustix::process::umask(mask);
            self.recorder = Some(begun?);
        }
        self.is_active = true;
        self.sleeper.take().inspect(Thread::unpark);
        Ok(self.recorder.as_mut().expect("it was just made"))
    }

    /// Performs a call once all that it would destroy is kept. The outer error says why that
    /// could not be done, and the call is then not performed.
    pub fn around<T>(
        &mut self,
        call: &Call,
        accepts_loss: bool,
        perform: impl FnOnce() -> Result<T, Errno>,
    ) -> io::Result<Result<T, Errno>> {
        let ready = self.recorder().and_then(|it| {
            it.before_marking(call, accepts_loss)?;
            it.before(call, accepts_loss).map(|()| it)
        });
        match ready {
            Ok(recorder) => {
                let result = perform();
                recorder.after(call, result.is_ok());
                Ok(result)
            }
            // Unrecorded, an addition passes for the user's, and an undo leaves it.
            Err(_) if accepts_loss || call.is_addition() => Ok(perform()),
            Err(error) => {
                self.failed = Some((call.target().path.into(), error.to_string()));
                Err(error)
            }
        }
    }

    /// Why a change to this file could not be undone, as far as is known beforehand.
    pub fn foresee(&mut self, path: &Path) -> Option<String> {
        if let Some((_, cause)) = self.failed.as_ref().filter(|(failed, _)| failed == path) {
            return Some(cause.clone());
        }
        let is_file = self.is_on() && path.symlink_metadata().is_ok_and(|it| it.is_file());
        let foreseen = is_file.then(|| self.recorder().and_then(|it| it.foresee(path)))?;
        foreseen.err().map(|error| error.to_string())
    }

    pub fn expect_locked_folder(&mut self, path: Option<&Path>) {
        if path.is_some_and(|path| self.is_in_project(path)) {
            let _ = self.recorder().map(Recorder::expect_locked_folder);
        }
    }

    pub fn checkpoint(&mut self, label: &str) -> Answer {
        let taken = self.recorder().and_then(|it| it.checkpoint(label));
        taken.map(|(number, missed)| Taken { number, missed }).map_err(|error| error.to_string())
    }

    pub fn finish(&mut self) {
        self.store = None;
        // Whoever next reads the journal finishes it otherwise.
        let _ = self.recorder.take().map(Recorder::finish);
    }
}
