//! The grants in force. Only the daemon holds them, so each use asks here and revoking is immediate.
//! Wardens follow the [`Roll`] to end what a grant has already let through.

mod lasting;
mod receipts;
pub mod uses;

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use vaultsudo_common::durable;
use vaultsudo_common::grant::{Grant, Reach, Scope, Term};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::lease::Roll;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::request::{Approver, Question};
use vaultsudo_common::session::Session;
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;
use vaultsudo_policy::{Policy, scope};

use crate::journal::Journal;
use crate::recorder::Recorder;
use crate::requests::Pending;
use crate::sessions::Live;
use crate::sources::{self, Text};
use crate::{folders, limits};

const VERSION: u32 = 1;
const FILE_LOOK: Duration = Duration::from_secs(1);

pub struct Grants {
    layout: Layout,
    recorder: Recorder,
    journal: Journal,
    /// Those that end with their session. Each has a file, for the next daemon.
    passing: Mutex<Vec<Grant>>,
    lasting: Mutex<Lasting>,
    changes: watch::Sender<()>,
}

/// The rule files as last read, and what they grant.
struct Lasting {
    files: Result<Vec<Text>, String>,
    /// Whether policy had to be signed.
    is_strict: bool,
    grants: Vec<Grant>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    grant: Grant,
}

impl Grants {
    pub fn new(layout: &Layout, recorder: Recorder, journal: Journal) -> Self {
        let lasting =
            Mutex::new(Lasting { files: Ok(Vec::new()), is_strict: false, grants: Vec::new() });
        let (passing, changes) = (Mutex::default(), watch::Sender::new(()));
        Self { layout: layout.clone(), recorder, journal, passing, lasting, changes }
    }

    /// Takes over the grants of the sessions that have outlived the last daemon.
    pub fn adopt(&self, is_running: impl Fn(&str) -> bool) -> Result<()> {
        receipts::sweep(&self.layout);
        for file in fs::read_dir(folders::grants(&self.layout))? {
            let path = file?.path();
            match serde_json::from_slice(&fs::read(&path)?) {
                Ok(Stored { version: VERSION, grant })
                    if grant.term.session().is_some_and(&is_running)
                        && path == self.path(&grant) =>
                {
                    self.passing.lock().unwrap().push(grant);
                }
                _ => fs::remove_file(path)?,
            }
        }
        self.passing.lock().unwrap().sort_by(|a, b| a.made.cmp(&b.made));
        Ok(())
    }

    pub fn all(&self) -> Vec<Grant> {
        self.drop_passing(has_expired);
        let mut all = self.with_lasting(<[_]>::to_vec);
        all.extend(self.passing.lock().unwrap().iter().cloned());
        all
    }

    pub fn roll(&self, live: &Live) -> Roll {
        let mut roll = Roll::of(self.all().iter().filter(|grant| holds_for(grant, live)));
        let restraint = live.sentinel.restraint();
        (roll.is_suspended, roll.is_restricted) = (restraint.suspended, restraint.restricted);
        roll
    }

    /// Fires when a grant is made or revoked. Expiry is left to each warden's own clock.
    pub fn follow(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Notices a rule file that was deleted while no question came.
    pub async fn watch_files(&self) {
        loop {
            tokio::time::sleep(FILE_LOOK).await;
            if !self.lasting.lock().unwrap().grants.is_empty() {
                self.with_lasting(|_| ());
            }
        }
    }

    /// The caller must have found no `never` rule against the question.
    pub fn covering(&self, live: &Live, question: &Question, policy: &Policy) -> Option<Grant> {
        let covers = |grant: &&Grant| {
            holds_for(grant, live)
                && scope::answers(grant, question, policy)
                && (grant.by.is_administrator()
                    || !crate::elevation::needs_administrator(live, &question.action))
        };
        let passing = self.passing.lock().unwrap().iter().find(covers).cloned();
        passing.or_else(|| self.with_lasting(|grants| grants.iter().find(covers).cloned()))
    }

    /// What an approval of that reach would grant, which is nothing for `Once`.
    pub fn terms(&self, pending: &Pending, reach: Reach) -> Result<Option<(Scope, Term)>> {
        let (id, Session { id: session, uid, workspace, .. }) =
            (&pending.id, pending.live.dossier.session.clone());
        let term = match reach {
            Reach::Once => return Ok(None),
            Reach::For(ms) => {
                ensure!(
                    limits::GRANT_MS.contains(&ms),
                    "a grant's time must be between 1 ms and 24 hours. For longer, use --session."
                );
                Term::For { session, until: BootTime::after(Duration::from_millis(ms)) }
            }
            Reach::Session => Term::Session { session },
            Reach::Always => Term::Always {
                workspace: workspace.context(
                    "--always is bound to a workspace, and that session has none. Use --session.",
                )?,
            },
        };
        ensure!(
            !pending.live.sentinel.restraint().suspended,
            "the grants of session {} are suspended: see `vaultsudo trajectory`. Approve once, or \
             reset its score first.",
            pending.live.dossier.session.id
        );
        let scope = pending.case.offer.clone().with_context(|| {
            format!("request {id} offers no grant. Approve it once: `vaultsudo approve {id}`.")
        })?;
        let own = self.all().iter().filter(|grant| grant.uid == uid).count();
        ensure!(
            own < limits::GRANTS_PER_USER,
            "there are {own} grants for this user, the limit. Approve once, or end some with \
             `vaultsudo revoke`."
        );
        Ok(Some((scope, term)))
    }

    pub fn draft(&self, pending: &Pending, reach: Reach, by: Approver) -> Result<Option<Grant>> {
        Ok(self.terms(pending, reach)?.map(|(scope, term)| Grant {
            id: pending.id.clone(),
            uid: pending.uid(),
            rule: pending.case.question.rule.name.clone(),
            rule_hash: pending.case.rule_hash,
            scope,
            term,
            by,
            made: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        }))
    }

    /// Puts a grant into force. It must be in the chain already.
    pub fn keep(&self, grant: Grant, live: &Live) -> Result<()> {
        let path = self.path(&grant);
        let cannot = || format!("cannot write {}", path.display());
        if let Term::Always { workspace } = &grant.term {
            let text = lasting::render(&grant, workspace);
            receipts::keep(&self.layout, &grant.id, &text)?;
            publish(&path, &text, live.dossier.user.gid).with_context(cannot)?;
            let is_in_force = self.with_lasting(|grants| grants.contains(&grant));
            if !is_in_force {
                let _ = fs::remove_file(&path);
            }
            ensure!(is_in_force, "cannot read {} back: see the daemon's log", path.display());
        } else if live.is_running() {
            let text = serde_json::to_vec(&Stored { version: VERSION, grant: grant.clone() })?;
            let file = folders::create_private(&path);
            file.and_then(|mut file| file.write_all(&text)).with_context(cannot)?;
            self.passing.lock().unwrap().push(grant);
            self.changes.send_replace(());
        }
        Ok(())
    }

    /// The grant has ended even if this fails, unless it is a rule file.
    pub fn revoke(&self, grant: &Grant) -> Result<()> {
        self.passing.lock().unwrap().retain(|other| other != grant);
        // Followers run only once this has returned.
        self.changes.send_replace(());
        let path = self.path(grant);
        fs::remove_file(&path)
            .and_then(|()| durable::sync_name(&path))
            .with_context(|| format!("cannot remove {}. Remove it as root", path.display()))?;
        receipts::discard(&self.layout, &grant.id);
        self.lasting.lock().unwrap().grants.retain(|other| other != grant);
        Ok(())
    }

    pub fn end_session(&self, id: &str) {
        self.drop_passing(|grant| grant.term.session() == Some(id));
    }

    fn drop_passing(&self, is_over: impl Fn(&Grant) -> bool) {
        for grant in self.passing.lock().unwrap().extract_if(.., |grant| is_over(grant)) {
            let _ = fs::remove_file(self.path(&grant));
        }
    }

    /// Reads the files each time, so that deleting one counts at once.
    fn with_lasting<T>(&self, look: impl FnOnce(&[Grant]) -> T) -> T {
        let folder = self.layout.granted();
        let files = match folder.exists() {
            true => sources::read(&folder, self.layout.is_system()).map_err(|e| format!("{e:#}")),
            false => Ok(Vec::new()),
        };
        let is_strict = self.layout.signers().symlink_metadata().is_ok();
        let mut lasting = self.lasting.lock().unwrap();
        if files != lasting.files || is_strict != lasting.is_strict {
            for gone in lasting.grants.iter().filter(|grant| !self.path(grant).exists()) {
                receipts::discard(&self.layout, &gone.id);
                self.recorder.queue([revoked(gone, None)]);
            }
            *lasting = Lasting { grants: self.parse(&files, is_strict), files, is_strict };
            self.changes.send_replace(());
        }
        look(&lasting.grants)
    }

    fn parse(&self, files: &Result<Vec<Text>, String>, is_strict: bool) -> Vec<Grant> {
        let warn = |text: String| self.journal.warn(printable(&text));
        let files = files.as_deref().unwrap_or_else(|cause| {
            warn(format!("no --always grant holds until this is fixed: {cause}"));
            &[]
        });
        let parse = |file: &Text| {
            let complain = |error| warn(format!("{} grants nothing: {error:#}", file.name));
            let vouch = |grant: Grant| match is_strict {
                true => receipts::check(&self.layout, &grant.id, file).map(|()| grant),
                false => Ok(grant),
            };
            lasting::parse(file).and_then(vouch).map_err(complain).ok()
        };
        files.iter().filter_map(parse).collect()
    }

    fn path(&self, grant: &Grant) -> PathBuf {
        match grant.term {
            Term::Always { .. } => self.layout.rule_file(&grant.id),
            _ => folders::grants(&self.layout).join(format!("{}.json", grant.id)),
        }
    }
}

pub fn serves(grant: &Grant, session: &Session) -> bool {
    let is_here = match &grant.term {
        Term::For { session: id, .. } | Term::Session { session: id } => *id == session.id,
        Term::Always { workspace } => session.workspace.as_ref() == Some(workspace),
    };
    is_here && grant.uid == session.uid && !has_expired(grant)
}

fn holds_for(grant: &Grant, live: &Live) -> bool {
    serves(grant, &live.dossier.session) && !live.sentinel.withholds(grant)
}

pub fn withdrawn(grant: &Grant) -> Event {
    Event::Withdrawn { grant: grant.id.clone(), summary: recorded(grant) }
}

fn recorded(grant: &Grant) -> String {
    let mut redacted = grant.clone();
    crate::secrets::redactor("").scope(&mut redacted.scope);
    redacted.summary()
}

pub fn revoked(grant: &Grant, by: Option<u32>) -> Entry {
    let event = Event::Revoked { grant: grant.id.clone(), summary: recorded(grant), by };
    Entry { session: grant.term.session().map(Into::into), uid: Some(grant.uid), event }
}

fn has_expired(grant: &Grant) -> bool {
    grant.term.remaining().is_some_and(|left| left.is_zero())
}

/// Makes a file whole or not at all. It quotes the user's commands, so only their group reads it.
fn publish(path: &Path, text: &str, gid: u32) -> io::Result<()> {
    if path.exists() {
        return Err(ErrorKind::AlreadyExists.into());
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    durable::commit(path, text.as_bytes(), |file| {
        fchown(file, None, Some(gid))?;
        file.set_permissions(Permissions::from_mode(0o640))
    })
}
