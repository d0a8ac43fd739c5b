//! Asks approvers through an OpenID provider. docs/ciba.md is the manual.
//!
//! A [`push`] waits until the approver's [`phone`] may ring, has the courier talk to the provider,
//! and counts a token only if its [`claims`] fit what was asked.

mod claims;
mod phone;
mod push;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::Notify;
use vaultsudo_common::Digest;
use vaultsudo_common::approver::Registered;
use vaultsudo_common::ciba::{Answer, Errand, Provider, Push, Requests, Stage, Step};
use vaultsudo_common::courier;
use vaultsudo_common::demand::Factor;

use self::claims::Seen;
use self::phone::Phones;
use crate::approvers::{Registry, may_sign};
use crate::daemon::Daemon;
use crate::peer::Peer;
use crate::requests::Pending;

/// How many approvers one request reaches.
const MOST_ASKED: usize = 32;
/// For one errand, which makes at most two calls.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Ciba {
    phones: Phones,
    seen: Seen,
    /// By the hash of their notification tokens, so that a look-up's time tells nothing of one.
    bells: Mutex<HashMap<Digest, Weak<Bell>>>,
}

/// Wakes one push, which then asks the provider itself.
#[derive(Default)]
struct Bell {
    /// A quick provider can ping before its acknowledgement has arrived.
    auth_req_id: OnceLock<String>,
    rung: Notify,
}

/// Where a request stands with each approver who is being asked, or was asked in vain.
#[derive(Default)]
pub struct Pushes(Mutex<Vec<Push>>);

/// Starts a push for each approver whose yes would count, unless theirs is under way.
pub fn raise(daemon: &Arc<Daemon>, pending: &Arc<Pending>) {
    let Some(provider) = daemon.courier.brief().settings.ciba.clone() else { return };
    let is_left_out =
        provider.requests == Requests::Demanded && pending.quorum.demands().is_empty();
    if is_left_out || pending.live.dossier.drill {
        return;
    }
    let approvers = match Registry::load(&daemon.layout) {
        Ok(registry) => registry.approvers,
        Err(error) => return daemon.journal.warn(format!("nobody is asked by CIBA: {error:#}")),
    };
    let useful = approvers.into_iter().filter(|it| is_of_use(it, pending)).take(MOST_ASKED);
    for approver in useful.filter(|it| !pending.pushes.is_under_way(&it.name)) {
        let cause = "their device is asked about one request at a time".into();
        pending.pushes.set(&approver.name, Some(Stage::Waiting { cause }));
        tokio::spawn(push::run(daemon.clone(), pending.clone(), provider.clone(), approver));
    }
    daemon.requests.announce(pending);
}

/// A yes by CIBA would replace their signature, which may be a stronger one.
fn is_of_use(approver: &Registered, pending: &Pending) -> bool {
    approver.remit.subject.is_some()
        && may_sign(approver, Factor::Ciba, pending).is_ok()
        && pending.quorum.signed().iter().all(|it| it.by.name != approver.name)
}

/// For `doctor`. It goes by the last pushes, so that no user can have the provider called at will.
pub fn condition(daemon: &Daemon, uid: u32, provider: &Provider) -> Result<String> {
    let mut approvers = Registry::load(&daemon.layout)?.approvers;
    approvers.retain(|it| it.remit.subject.is_some() && !it.suspended);
    approvers.retain(|it| uid == 0 || it.remit.users.contains(&uid));
    for approver in &approvers {
        if let Some(cause) = daemon.ciba.phones.fault(&approver.name, provider) {
            bail!("the last push to {} failed: {cause}", approver.name);
        }
    }
    let (issuer, mode, count) = (&provider.issuer, provider.mode, approvers.len());
    Ok(format!("{count} approver(s) can be asked through {issuer}, in {mode} mode"))
}

/// Reads the provider's metadata and keys.
pub async fn probe(daemon: &Daemon, peer: &Peer) -> Result<String> {
    ensure!(peer.party.uid == 0, "only root may try the provider. Try it with sudo.");
    let path = daemon.layout.courier_settings();
    let provider = daemon.courier.sound_brief()?.settings.ciba.clone();
    let provider = provider.with_context(|| format!("{} has no [ciba] table", path.display()))?;
    send(daemon, &provider, Step::Probe).await?;
    Ok(format!("{} offers {} mode, and has a key to check.", provider.issuer, provider.mode))
}

async fn send(daemon: &Daemon, provider: &Provider, step: Step) -> Result<Answer> {
    let errand = courier::Errand::Ciba(Errand { provider: Box::new(provider.clone()), step });
    let answer = tokio::time::timeout(PATIENCE, daemon.courier.ask(errand)).await;
    match answer.ok().context("the courier did not answer in time")?? {
        courier::Answer::Ciba(answer) => Ok(answer),
        _ => bail!("the courier answered something else"),
    }
}

impl Ciba {
    /// Returns whether a push that is under way has this token and id.
    pub fn ping(&self, token: Digest, auth_req_id: &str) -> bool {
        let bells = self.bells.lock().unwrap();
        let bell = bells.get(&token).and_then(Weak::upgrade);
        let bell = bell.filter(|it| it.auth_req_id.get().is_none_or(|id| id == auth_req_id));
        bell.inspect(|it| it.rung.notify_one()).is_some()
    }

    /// The provider keeps a yes until it is fetched, which may be after a suspension has ended.
    pub fn void_pushes(&self, approver: &str) {
        self.phones.end_era(approver);
    }

    /// It can be rung until it is dropped.
    fn hang_bell(&self, token: &str) -> Arc<Bell> {
        let (bell, mut bells) = (Arc::<Bell>::default(), self.bells.lock().unwrap());
        bells.retain(|_, bell| bell.strong_count() > 0);
        bells.insert(Digest::of(token.as_bytes()), Arc::downgrade(&bell));
        bell
    }
}

impl Pushes {
    pub fn all(&self) -> Vec<Push> {
        self.0.lock().unwrap().clone()
    }

    fn is_under_way(&self, approver: &str) -> bool {
        self.0.lock().unwrap().iter().any(|it| it.approver == approver && !it.stage.is_over())
    }

    /// Returns whether that is a change.
    fn set(&self, approver: &str, stage: Option<Stage>) -> bool {
        let mut all = self.0.lock().unwrap();
        let old = all.extract_if(.., |it| it.approver == approver).last().map(|it| it.stage);
        all.extend(stage.clone().map(|stage| Push { approver: approver.into(), stage }));
        all.sort_by(|one, other| one.approver.cmp(&other.approver));
        old != stage
    }
}
