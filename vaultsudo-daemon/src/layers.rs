//! The user's and the project's rules, kept current for each session.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::disk::optional;
use vaultsudo_common::elevation::Rights;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Event;
use vaultsudo_common::{Digest, durable};
use vaultsudo_policy::elevation::sibling_rules;
use vaultsudo_policy::{Lower, Profile, Shelf, stack};

use crate::daemon::Daemon;
use crate::rulebook::{Edition, Recipe};
use crate::sessions::Live;
use crate::{folders, limits, throttle};

const VERSION: u32 = 1;

/// One version of a session's lower layers.
#[derive(Default, Serialize, Deserialize)]
pub struct Layers {
    version: u32,
    pub lower: Lower,
    digest: Digest,
}

/// A session's layers in force.
#[derive(Default)]
pub struct Current {
    pub layers: watch::Sender<Arc<Layers>>,
    /// Why the files on disk are not the ones in force.
    pub fault: Mutex<Option<String>>,
}

impl Layers {
    /// For a launch, which has no last good version to fall back on.
    pub fn first(shelf: &Shelf) -> Result<Self> {
        match Self::default().updated(shelf) {
            (Some(layers), None) => Ok(layers),
            (_, fault) => {
                Err(anyhow!("{} (see `vaultsudo policy check`)", fault.unwrap_or_default()))
            }
        }
    }

    fn updated(&self, shelf: &Shelf) -> (Option<Self>, Option<String>) {
        let mut lower = self.lower.clone();
        let fault = lower.update(shelf).first().map(ToString::to_string);
        let text = serde_json::to_vec(&lower).expect("rules are plain data");
        // Rules that could not be sent to the wardens would hold back the administrator's too.
        if text.len() > limits::LOWER_RULE_BYTES {
            let cause = "the user's and the project's policy have too many rules together; one \
                         rule can list many targets";
            return (None, Some(cause.into()));
        }
        (Some(Self { version: VERSION, lower, digest: Digest::of(&text) }), fault)
    }

    /// Changes whenever the rules that [`Self::under`] gives for one session do.
    pub fn stamp(&self, edition: &Edition) -> Digest {
        Digest::of(&[edition.digest.0, self.digest.0].concat())
    }

    /// All of a session's rules.
    pub fn under(&self, edition: &Edition, profile: Option<&str>) -> Result<Arc<Edition>> {
        self.lending(edition, profile, None, &[])
    }

    /// The same for a session that may be a sibling.
    pub fn lending(
        &self,
        edition: &Edition,
        profile: Option<&str>,
        rights: Option<&Rights>,
        met: &[Demanded],
    ) -> Result<Arc<Edition>> {
        let recipe = Recipe {
            layers: self.digest,
            profile: profile.map(Into::into),
            rights: rights.cloned(),
            met: met.into(),
        };
        edition.derive(recipe, || {
            let profile = Profile::named(profile.unwrap_or("none"))?;
            let rules = stack(&edition.rules, profile.as_ref(), &self.lower);
            Ok(rights.into_iter().fold(rules, |rules, it| sibling_rules(rules, it, met)))
        })
    }

    /// The next daemon may find the files broken, and must not drop their rules.
    pub fn save(&self, path: &Path) -> Result<()> {
        durable::save(path, self).map(drop).context("cannot keep a copy of the policy")
    }

    pub fn load(layout: &Layout, session: &str) -> Result<Self> {
        // A crash during a launch leaves a session that never got this far.
        let Some(text) = optional(fs::read(path(layout, session)))? else {
            return Ok(Self::default());
        };
        let layers: Self = serde_json::from_slice(&text)?;
        ensure!(layers.version == VERSION, "version {} is unknown", layers.version);
        Ok(layers)
    }
}

pub fn path(layout: &Layout, session: &str) -> PathBuf {
    folders::layers(layout).join(session).with_extension("json")
}

pub async fn keep_current(daemon: &Daemon, live: &Live) {
    tokio::join!(follow_files(daemon, live), keep_texts(daemon, live));
}

/// A change to the administrator's rules changes the session's, which its next record may name.
async fn keep_texts(daemon: &Daemon, live: &Live) {
    let mut editions = daemon.rulebook.follow();
    editions.mark_changed();
    while editions.changed().await.is_ok() {
        let all = live.edition(&editions.borrow());
        if let Ok(all) = all {
            all.keep().await;
        }
    }
}

/// Looks at the files again and again. Unlike inotify, that works through symlinks, for folders
/// that do not exist yet, and on network file systems.
async fn follow_files(daemon: &Daemon, live: &Live) {
    let (mut taken, mut seen) = (None, None);
    let mut pause = *limits::POLICY_LOOK.start();
    loop {
        sleep(pause).await;
        let (began, places) = (Instant::now(), live.dossier.places.clone());
        let Ok(shelf) = live.survey(move |view| Ok(Shelf::read(view, &places))).await else {
            continue;
        };
        pause = (began.elapsed() * limits::POLICY_REST)
            .clamp(*limits::POLICY_LOOK.start(), *limits::POLICY_LOOK.end());
        let shelf = Some(Arc::new(shelf));
        if shelf == taken {
            seen = None;
        } else if shelf == seen {
            take_up(daemon, live, shelf.clone().expect("just read")).await;
            taken = shelf;
        } else {
            // A file that is being saved can be a good policy that lacks its `never` rules.
            (seen, pause) = (shelf, limits::POLICY_SETTLE);
        }
    }
}

async fn take_up(daemon: &Daemon, live: &Live, shelf: Arc<Shelf>) {
    let session = &live.dossier.session;
    let old = live.current.layers.borrow().clone();
    let digest = old.digest;
    let Ok((layers, fault)) = tokio::task::spawn_blocking(move || old.updated(&shelf)).await else {
        return;
    };
    let mut events = Vec::new();
    if let Some(layers) = layers.filter(|layers| layers.digest != digest).map(Arc::new) {
        // Replacing a file makes ext4 flush it.
        let (copy, path) = (layers.clone(), path(&daemon.layout, &session.id));
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || copy.save(&path)).await {
            daemon.journal.warn(format!("{error:#}"));
        }
        live.current.layers.send_replace(layers);
        let all = live.edition(&daemon.rulebook.follow().borrow());
        if let Ok(all) = all {
            daemon.throttles.admit(session.uid, Some(live), all.unkept()).await;
            all.keep().await;
            events.push(all.loaded());
        }
    }
    let fault =
        fault.map(|cause| cause[..cause.floor_char_boundary(limits::NOTE_BYTES)].to_owned());
    if std::mem::replace(&mut *live.current.fault.lock().unwrap(), fault.clone()) != fault {
        events.extend(fault.map(|cause| Event::PolicyRejected { cause }));
    }
    for event in events {
        daemon.throttles.admit(session.uid, Some(live), throttle::weight(event.clone())).await;
        daemon.recorder.queue([live.entry(event)]);
    }
}
