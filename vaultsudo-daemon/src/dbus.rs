//! `org.vaultsudo.Daemon1`. docs/approval.md describes it.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use vaultsudo_common::Digest;
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::{Channel, chain};
use vaultsudo_common::text::{command_line, printable};
use zbus::fdo::DBusProxy;
use zbus::message::Header;
use zbus::names::BusName;
use zbus::object_server::SignalEmitter;
use zbus::{Connection, Type};

use crate::daemon::{Daemon, Guest};
use crate::peer::Credentials;
use crate::requests::{Notice, Pending, shorten};
use crate::{authority, bus};

pub const NAME: &str = "org.vaultsudo.Daemon1";
pub const PATH: &str = "/org/vaultsudo/Daemon1";

pub struct Service(pub Arc<Daemon>);

#[derive(Debug, zbus::DBusError)]
#[zbus(prefix = "org.vaultsudo.Error")]
enum Error {
    /// Says what happened, why, and what to do next.
    Refused(String),
}

#[derive(Serialize, Type)]
struct RequestRow {
    id: String,
    summary: String,
    hash: String,
    kind: &'static str,
    session: String,
    uid: u32,
    rule: String,
    chain: String,
    expires_in_ms: u64,
}

#[derive(Serialize, Type)]
struct GrantRow {
    id: String,
    summary: String,
    session: String,
    uid: u32,
    rule: String,
    expires_in_ms: u64,
}

#[derive(Serialize, Type)]
struct SessionRow {
    id: String,
    uid: u32,
    command: String,
    workspace: String,
    started: String,
}

#[zbus::interface(name = "org.vaultsudo.Daemon1")]
impl Service {
    async fn pending(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<Vec<RequestRow>, Error> {
        let guest = self.admit(bus, &call).await?;
        Ok(self.0.requests.list(&guest.peer.party).iter().map(|pending| row(pending)).collect())
    }

    async fn show(
        &self,
        id: &str,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<String, Error> {
        let guest = self.admit(bus, &call).await?;
        let request = self.0.requests.find(&guest.peer.party, id)?.request();
        Ok(serde_json::to_string(&request).expect("a request is plain data"))
    }

    async fn approve(
        &self,
        id: &str,
        hash: &str,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<(), Error> {
        let guest = self.admit(bus, &call).await?;
        let (peer, hash) = (&guest.peer, expected(hash));
        Ok(authority::approve(&self.0, peer, Channel::Dbus, id, hash, Reach::Once).await?)
    }

    /// Approves the request and grants what it offers. Only the reach `for` takes a time.
    async fn grant(
        &self,
        id: &str,
        hash: &str,
        reach: &str,
        milliseconds: u64,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<(), Error> {
        let guest = self.admit(bus, &call).await?;
        let reach = match (reach, milliseconds) {
            ("for", _) => Reach::For(milliseconds),
            ("session", 0) => Reach::Session,
            ("always", 0) => Reach::Always,
            _ => {
                const CHOICES: &str =
                    "the reach is `for` with a time, or `session` or `always` with 0";
                return Err(Error::Refused(CHOICES.into()));
            }
        };
        let (peer, hash) = (&guest.peer, expected(hash));
        Ok(authority::approve(&self.0, peer, Channel::Dbus, id, hash, reach).await?)
    }

    async fn grants(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<Vec<GrantRow>, Error> {
        let guest = self.admit(bus, &call).await?;
        let grants = authority::visible_grants(&self.0, &guest.peer.party);
        let rows = grants.into_iter().map(|grant| GrantRow {
            summary: shorten(&grant.summary()),
            session: grant.term.session().unwrap_or_default().into(),
            uid: grant.uid,
            rule: shorten(&printable(&grant.rule)),
            expires_in_ms: grant.term.remaining().unwrap_or_default().as_millis() as u64,
            id: grant.id,
        });
        Ok(rows.collect())
    }

    async fn revoke(
        &self,
        id: &str,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<(), Error> {
        let guest = self.admit(bus, &call).await?;
        Ok(authority::revoke(&self.0, &guest.peer, id).await?)
    }

    async fn deny(
        &self,
        id: &str,
        note: &str,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<(), Error> {
        let guest = self.admit(bus, &call).await?;
        let note = (!note.is_empty()).then(|| note.into());
        Ok(authority::deny(&self.0, &guest.peer, Channel::Dbus, id, note).await?)
    }

    async fn sessions(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<Vec<SessionRow>, Error> {
        let guest = self.admit(bus, &call).await?;
        let rows = self.0.sessions.list(&guest.peer.party).into_iter().map(|session| SessionRow {
            id: session.id,
            uid: session.uid,
            command: command_line(&session.command),
            workspace: session.workspace.unwrap_or_default().to_string(),
            started: session.started,
        });
        Ok(rows.collect())
    }

    async fn kill(
        &self,
        session: &str,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<(), Error> {
        let guest = self.admit(bus, &call).await?;
        Ok(authority::kill(&self.0, &guest.peer, session).await?)
    }

    /// Returns the open requests, and from then on sends this caller `Opened` and `Closed`.
    async fn watch(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<Vec<RequestRow>, Error> {
        let guest = self.admit(bus, &call).await?;
        let (bus, caller) = (bus.clone(), sender(&call)?);
        let (open, mut notices) = self.0.requests.watch(guest.peer.party.clone(), None);
        tokio::spawn(async move {
            let forward = async {
                while let Some(notice) = notices.recv().await {
                    bus::in_time(signal(&bus, caller.clone(), notice)).await?;
                }
                anyhow::Ok(())
            };
            tokio::select! { _ = forward => {}, () = guest.peer.process.ended() => {} }
            drop(guest);
        });
        Ok(open.iter().map(|pending| row(pending)).collect())
    }

    #[zbus(signal)]
    async fn opened(emitter: &SignalEmitter<'_>, request: RequestRow) -> zbus::Result<()>;

    #[zbus(signal)]
    async fn closed(emitter: &SignalEmitter<'_>, id: &str, outcome: &str) -> zbus::Result<()>;
}

impl Service {
    async fn admit(&self, bus: &Connection, call: &Header<'_>) -> Result<Guest> {
        let lookup = async {
            Ok(DBusProxy::new(bus).await?.get_connection_credentials(sender(call)?).await?)
        };
        let caller = bus::in_time(lookup).await.context("the bus cannot say who is calling")?;
        self.0.admit(self.0.identify(Credentials {
            uid: caller.unix_user_id(),
            groups: caller.unix_group_ids().cloned(),
            pid: caller.process_id(),
            pidfd: caller.into_process_fd().map(Into::into),
        })?)
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let mut text = format!("{error:#}");
        // It may quote the caller, and the bus drops a service whose message is too large.
        text.truncate(text.floor_char_boundary(vaultsudo_common::wire::SMALL));
        Self::Refused(printable(&text))
    }
}

/// What is not a hash matches no action, and a session's attempt is still recorded.
fn expected(hash: &str) -> Option<Digest> {
    (!hash.is_empty()).then(|| hash.parse().unwrap_or_default())
}

fn sender(call: &Header<'_>) -> Result<BusName<'static>> {
    Ok(call.sender().context("the call has no sender")?.to_owned().into())
}

/// Addressed to one watcher. A broadcast would reach every user on the machine.
async fn signal(bus: &Connection, watcher: BusName<'static>, notice: Notice) -> Result<()> {
    let present = DBusProxy::new(bus).await?.name_has_owner(watcher.clone()).await?;
    anyhow::ensure!(present, "the watcher has left the bus");
    let emitter = SignalEmitter::new(bus, PATH)?.set_destination(watcher);
    match notice {
        Notice::Opened(pending) => Service::opened(&emitter, row(&pending)).await?,
        Notice::Closed { id, decision } => {
            Service::closed(&emitter, &id, decision.as_str()).await?;
        }
    }
    Ok(())
}

fn row(pending: &Pending) -> RequestRow {
    let question = &pending.case.question;
    RequestRow {
        id: pending.id.clone(),
        summary: pending.abridge(&pending.case.summary),
        hash: pending.case.hash.to_string(),
        kind: question.action.kind().as_str(),
        session: pending.live.dossier.session.id.clone(),
        uid: pending.uid(),
        rule: pending.abridge(&question.rule.to_string()),
        chain: pending.abridge(&chain(&question.processes)),
        expires_in_ms: pending.expires_in().as_millis() as u64,
    }
}
