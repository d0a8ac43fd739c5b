//! The courier's rows in `vaultsudo doctor`, and `vaultsudo alert test`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::timeout;
use vaultsudo_common::client::{Check, Health, Reply};
use vaultsudo_common::courier::{Answer, Errand, State};
use vaultsudo_common::text::printable;

use super::PATIENCE;
use super::feed::Feed;
use crate::daemon::Daemon;
use crate::peer::Peer;
use crate::{authority, ciba};

const NAME: &str = "courier";
/// A receiver has 15 seconds for each request, and PagerDuty's test makes two.
const LONGEST_WAIT: Duration = PATIENCE.saturating_add(Duration::from_secs(35));

/// A session is not told who watches it, and only root is told what may quote a secret.
pub async fn checks(daemon: &Daemon, peer: &Peer) -> Vec<Check> {
    if peer.party.is_inside() {
        return Vec::new();
    }
    let courier = &daemon.courier;
    courier.refresh();
    let told = |cause| match peer.party.users() {
        None => cause,
        Some(_) => "`sudo vaultsudo doctor` gives the cause".to_owned(),
    };
    let row = |health, detail| Check { name: NAME.into(), health, detail };
    let (settings, fault) = (&courier.brief().settings, courier.fault.lock().unwrap().clone());
    let mut rows = Vec::from_iter(fault.map(|cause| {
        row(Health::Failed, format!("its settings are broken, and not taken up: {}", told(cause)))
    }));
    if settings.is_empty() {
        let path = daemon.layout.courier_settings();
        let detail = format!("no alerts go out until {} names a receiver", path.display());
        return if rows.is_empty() { vec![row(Health::Off, detail)] } else { rows };
    }
    if let Some(provider) = &settings.ciba {
        let (health, detail) = match ciba::condition(daemon, peer.party.uid, provider) {
            Ok(detail) => (Health::Ok, detail),
            Err(error) => (Health::Failed, printable(&format!("{error:#}"))),
        };
        rows.push(Check { name: "CIBA".into(), health, detail });
    }
    match states(daemon, Errand::Status).await {
        Err(error) => rows.push(row(Health::Failed, format!("{error:#}"))),
        Ok(states) => rows.extend(states.into_iter().map(|mut state| {
            let receiver = settings.receivers.iter().find(|it| it.name == state.receiver);
            let feed = receiver.map(Feed::of).filter(|feed| matches!(feed, Feed::Export(..)));
            if let Some(place) = feed.and_then(|feed| feed.place(&daemon.layout)) {
                let last = *daemon.recorder.written().borrow();
                state.summary += &format!(", at record {place} of {last}");
            }
            check(State { fault: state.fault.map(told), ..state })
        })),
    }
    rows
}

pub async fn test(daemon: &Daemon, peer: &Peer, receiver: Option<String>) -> Result<Reply> {
    authority::keep_sessions_out(daemon, peer, "send a test alert").await?;
    ensure!(peer.party.uid == 0, "only root may send a test alert. Try it with sudo.");
    let settings = &daemon.courier.sound_brief()?.settings;
    let path = daemon.layout.courier_settings();
    let is_meant = |name: &String| receiver.as_ref().is_none_or(|meant| meant == name);
    ensure!(
        settings.receivers.iter().any(|it| is_meant(&it.name)),
        "{} has no receiver{}",
        path.display(),
        receiver.map(|name| format!(" named {name}")).unwrap_or_default()
    );
    let states = states(daemon, Errand::Test { receiver }).await?;
    Ok(Reply::Checks(states.into_iter().map(check).collect()))
}

async fn states(daemon: &Daemon, errand: Errand) -> Result<Vec<State>> {
    let answer = timeout(LONGEST_WAIT, daemon.courier.ask(errand)).await;
    match answer.ok().context("the courier does not answer")?? {
        Answer::States(states) => Ok(states),
        _ => bail!("the courier's answer makes no sense, so its version may differ"),
    }
}

fn check(State { receiver, summary, fault }: State) -> Check {
    let name = format!("receiver {receiver}");
    match fault {
        None => Check { name, health: Health::Ok, detail: summary },
        Some(cause) => {
            Check { name, health: Health::Failed, detail: format!("{summary}: {cause}") }
        }
    }
}
