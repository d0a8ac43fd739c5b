//! The rules in force. A broken policy is reported once and changes nothing.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use vaultsudo_audit::{disk, policies};
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::disk::Local;
use vaultsudo_common::elevation::Rights;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Event, Release};
use vaultsudo_common::rule::Rule;
use vaultsudo_common::text::printable;
use vaultsudo_common::{Digest, line, web};
use vaultsudo_policy::signed::{self, Proof};

use crate::advice::Advise;
use crate::courier::Implied;
use crate::journal::Journal;
use crate::recorder::Recorder;
use crate::sources::{self, Guarded, Text};
use crate::sys;

/// Lets an editor finish its write, rename and chmod before the folder is read.
const SETTLE: Duration = Duration::from_millis(20);
/// A signed policy arrives file by file, so its fault goes on record only once it has lasted so long.
const ROLL_OUT: Duration = Duration::from_secs(5);
/// How many sessions' editions are remembered. Most sessions have the same few.
const REMEMBERED: usize = 4;

/// One version of the rules, with the built-in ones.
pub struct Edition {
    pub rules: Vec<Rule>,
    /// Of `text`, which is the rules in JSON. Records name the policy by it.
    pub digest: Digest,
    /// Who signed the administrator's files among them.
    pub release: Option<Release>,
    text: String,
    layout: Layout,
    journal: Journal,
    /// Newest first.
    derived: Mutex<VecDeque<(Recipe, Arc<Edition>)>>,
}

/// All that a session's rules depend on, besides the daemon's.
#[derive(PartialEq)]
pub struct Recipe {
    pub layers: Digest,
    pub profile: Option<String>,
    pub rights: Option<Rights>,
    pub met: Vec<Demanded>,
}

pub struct Rulebook {
    layout: Layout,
    recorder: Recorder,
    journal: Journal,
    courier: Implied,
    current: watch::Sender<Arc<Edition>>,
    seen: Mutex<Seen>,
}

/// What the folder held when it was last read.
struct Seen {
    files: Result<Files, String>,
    fault: Option<String>,
    /// When a fault that is not on record yet must be.
    due: Option<Instant>,
}

#[derive(Clone, PartialEq, Eq)]
struct Files {
    written: Vec<Text>,
    /// The rules that `web.toml` and `courier.toml` imply. They only tighten, so need no signature.
    implied: Vec<Text>,
    proof: Option<Proof>,
}

impl Rulebook {
    pub fn open(
        layout: &Layout,
        recorder: Recorder,
        journal: Journal,
        courier: Implied,
    ) -> Result<Self> {
        let files = read(layout, &courier);
        let (edition, fault) = match accept(&files, None, layout, &journal) {
            Ok(edition) => (edition, None),
            Err(cause) => {
                recorder.note(Event::PolicyRejected { cause: cause.clone() });
                let edition = last_good(layout, &journal).advise(
                    &format!("{cause}. The daemon cannot start"),
                    "Fix or remove that file.",
                )?;
                (edition, Some(cause))
            }
        };
        recorder.note(edition.loaded());
        Ok(Self {
            layout: layout.clone(),
            recorder,
            journal,
            courier,
            current: watch::Sender::new(Arc::new(edition)),
            seen: Mutex::new(Seen { files, fault, due: None }),
        })
    }

    /// The rules as of now. It compares bytes, since time stamps are too coarse to show a file
    /// that was written just before, and parses only if they differ.
    pub fn refresh(&self) -> Arc<Edition> {
        let mut files = read(&self.layout, &self.courier);
        let mut seen = self.seen.lock().unwrap();
        if files != seen.files && has_lost_a_file(&seen.files, &files) {
            // Some editors move the old file away before they make the new one.
            std::thread::sleep(SETTLE);
            files = read(&self.layout, &self.courier);
        }
        if files != seen.files {
            let in_force = self.current.borrow().release.clone();
            let accepted = accept(&files, in_force, &self.layout, &self.journal);
            let (fault, mut due) = (accepted.as_ref().err().cloned(), seen.due);
            match accepted {
                Ok(edition) => {
                    self.recorder.note(edition.loaded());
                    self.current.send_replace(Arc::new(edition));
                    due = None;
                }
                Err(cause) if fault != seen.fault && !cause.ends_with(sources::UNFINISHED) => {
                    let is_signed = self.layout.signers().exists();
                    due.get_or_insert(Instant::now() + ROLL_OUT * u32::from(is_signed));
                }
                Err(_) => {}
            }
            *seen = Seen { files, fault, due };
        }
        if seen.due.take_if(|due| *due <= Instant::now()).is_some()
            && let Some(cause) = seen.fault.clone()
        {
            self.recorder.note(Event::PolicyRejected { cause });
        }
        self.current.borrow().clone()
    }

    /// Why the files on disk are not the ones in force.
    pub fn fault(&self) -> Option<String> {
        self.seen.lock().unwrap().fault.clone()
    }

    pub fn follow(&self) -> watch::Receiver<Arc<Edition>> {
        self.current.subscribe()
    }

    /// `also` is called first with each change, for the other settings, which may imply rules.
    pub async fn watch(&self, also: impl Fn()) {
        let Err(error) = self.refresh_on_change(also).await;
        self.journal.warn(format!(
            "cannot watch the policy folder: {error}. Changes count from the next launch, \
             question or SIGHUP."
        ));
    }

    async fn refresh_on_change(&self, also: impl Fn()) -> Result<Infallible> {
        let events = sys::watch(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)?;
        let folder = self.layout.policy();
        let arrivals = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        let departures = WatchFlags::DELETE | WatchFlags::MOVED_FROM;
        let changes = arrivals | departures | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        // The folder itself may be replaced. While it is missing, `refresh` says so. `web.toml`
        // lies beside it.
        inotify::add_watch(&events, folder.join(".."), changes)?;
        loop {
            for folder in [&folder, &self.layout.signers(), &self.layout.private_settings()] {
                let _ = inotify::add_watch(&events, folder, changes);
            }
            also();
            self.refresh();
            let due = self.seen.lock().unwrap().due;
            let mut ready = match due {
                None => events.readable().await?,
                Some(due) => match timeout_at(due, events.readable()).await {
                    Ok(ready) => ready?,
                    Err(_) => continue,
                },
            };
            tokio::time::sleep(SETTLE).await;
            drain(ready.get_inner());
            ready.clear_ready();
        }
    }
}

impl Edition {
    fn new(rules: Vec<Rule>, release: Option<Release>, layout: &Layout, journal: &Journal) -> Self {
        let text = serde_json::to_string(&rules).expect("rules are plain data");
        let (layout, journal) = (layout.clone(), journal.clone());
        Self {
            rules,
            digest: Digest::of(text.as_bytes()),
            release,
            text,
            layout,
            journal,
            derived: Mutex::default(),
        }
    }

    /// A session's edition. `rules` runs only if that is not remembered.
    pub fn derive(
        &self,
        recipe: Recipe,
        rules: impl FnOnce() -> Result<Vec<Rule>>,
    ) -> Result<Arc<Self>> {
        if let Some((_, known)) = self.derived.lock().unwrap().iter().find(|it| it.0 == recipe) {
            return Ok(known.clone());
        }
        let edition =
            Arc::new(Self::new(rules()?, self.release.clone(), &self.layout, &self.journal));
        let mut derived = self.derived.lock().unwrap();
        derived.push_front((recipe, edition.clone()));
        derived.truncate(REMEMBERED);
        Ok(edition)
    }

    /// The rules, for a session's wardens.
    pub fn sealed(&self) -> Result<File> {
        line::seal_rules(&self.text).context("cannot hand over the rules")
    }

    /// How many bytes [`Self::keep`] would write.
    pub fn unkept(&self) -> usize {
        if policies::is_kept(&self.layout, self.digest) { 0 } else { self.text.len() }
    }

    /// Stores the text for bundles. Call it before a record names the policy.
    pub async fn keep(self: &Arc<Self>) {
        if self.unkept() > 0 {
            let edition = self.clone();
            let _ = tokio::task::spawn_blocking(move || edition.keep_now()).await;
        }
    }

    /// A bundle that lacks a policy says so, so a failure stops nothing.
    fn keep_now(&self) {
        if self.unkept() > 0
            && let Err(error) = policies::keep(&self.layout, &self.text)
        {
            self.journal.warn(format!("bundles will lack a policy's text: {error}"));
        }
    }

    fn parse(
        files: &[Text],
        release: Option<Release>,
        layout: &Layout,
        journal: &Journal,
    ) -> Result<Self, String> {
        let rules = vaultsudo_policy::load(&sources::as_sources(files));
        let rules = rules.map_err(|error| printable(&error.to_string()))?;
        let edition = Self::new(rules, release, layout, journal);
        edition.keep_now();
        Ok(edition)
    }

    pub fn loaded(&self) -> Event {
        let release = self.release.clone();
        Event::PolicyLoaded { policy: self.digest, rules: self.rules.len(), release }
    }
}

fn read(layout: &Layout, courier: &Implied) -> Result<Files, String> {
    let root_only = layout.is_system();
    let written =
        sources::read(&layout.policy(), root_only).map_err(|error| format!("{error:#}"))?;
    let web = web::Settings::load(layout).map_err(|error| error.to_string())?.policy();
    let implied = [(layout.web_settings(), web), (layout.courier_settings(), courier.policy())];
    let implied = Vec::from_iter(implied.into_iter().filter_map(|(path, text)| {
        Some(Text { name: path.display().to_string(), content: text?.as_str().into() })
    }));
    let proof = Proof::read(&Guarded { root_only }, &layout.signers(), &layout.policy());
    Ok(Files { written, implied, proof: proof.map_err(|error| error.to_string())? })
}

fn has_lost_a_file(old: &Result<Files, String>, new: &Result<Files, String>) -> bool {
    let (Ok(old), Ok(new)) = (old, new) else { return false };
    let is_kept = |name: &String| {
        let mut files = new.written.iter().chain(&new.implied);
        files.any(|file| file.name == *name && !file.content.0.is_empty())
    };
    old.written.iter().chain(&old.implied).any(|file| !is_kept(&file.name))
        || old.proof.is_some() && new.proof.is_none()
}

/// Verifies and parses the files and, if they are good, keeps them for a restart that finds worse.
fn accept(
    files: &Result<Files, String>,
    in_force: Option<Release>,
    layout: &Layout,
    journal: &Journal,
) -> Result<Edition, String> {
    let Files { written: mut files, implied, proof } = files.clone()?;
    let verify = |proof: Proof| {
        // The one in force too, since a full disk may have kept it from being noted.
        let earlier = Vec::from_iter(signed::latest(&Local, layout)?.into_iter().chain(in_force));
        proof.verify(&sources::as_sources(&files), &earlier)
    };
    let release = proof.map(verify).transpose().map_err(|error| error.to_string())?;
    files.extend(implied);
    let edition = Edition::parse(&files, release.clone(), layout, journal)?;
    if let Some(text) = release.clone().map(signed::as_latest)
        && let Err(error) = disk::replace(&layout.latest_release(), text.as_bytes(), 0o644)
    {
        journal.warn(format!("after a restart, an older signed policy would pass: {error}"));
    }
    if let Err(error) = sources::keep_as_last_good(layout, files, release) {
        journal.warn(format!("cannot keep a copy of the policy: {error}"));
    }
    Ok(edition)
}

fn last_good(layout: &Layout, journal: &Journal) -> Result<Edition> {
    let kept = sources::last_good(layout)?.context("there is no earlier policy to fall back on")?;
    Edition::parse(&kept.files, kept.release, layout, journal)
        .map_err(|cause| anyhow!("the last good policy no longer loads: {cause}"))
}

fn drain(events: &OwnedFd) {
    while rustix::io::read(events, &mut [0; 4096]).is_ok() {}
}
