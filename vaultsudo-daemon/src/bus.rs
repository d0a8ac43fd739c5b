//! The connection to the system bus, and whether polkit is on it. Either may come and go.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use vaultsudo_common::layout::Layout;
use zbus::Connection;
use zbus::connection::Builder;
use zbus::fdo::DBusProxy;

use crate::daemon::Daemon;
use crate::dbus;
use crate::polkit::{self, Polkit};

/// How long the bus, or polkit, has for anything that involves no person.
pub const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(5);

pub struct Bus {
    wanted: bool,
    link: Mutex<Option<Link>>,
    /// Once polkit has been there, its absence is a failure and never a reason to do without.
    has_seen_polkit: AtomicBool,
}

#[derive(Clone)]
pub struct Link {
    pub connection: Connection,
    /// Why the daemon does not own its name. polkit works all the same.
    pub name_fault: Option<String>,
}

impl Bus {
    /// A private daemon leaves the host's bus alone.
    pub fn new(layout: &Layout) -> Self {
        let named = std::env::var_os("DBUS_SYSTEM_BUS_ADDRESS").is_some_and(|it| !it.is_empty());
        let wanted = layout.is_system() || named;
        Self { wanted, link: Mutex::default(), has_seen_polkit: AtomicBool::new(false) }
    }
}

/// None means that there is no bus. One that is there and does not work is an error.
pub async fn link(daemon: &Arc<Daemon>) -> Result<Option<Link>> {
    if !daemon.bus.wanted {
        return Ok(None);
    }
    let mut link = daemon.bus.link.lock().await;
    if link.as_ref().is_none_or(|link| link.connection.is_closed()) {
        *link = in_time(connect(daemon)).await.context("cannot connect to the system bus")?;
    }
    Ok(link.clone())
}

/// None means that there is no polkit to ask, so that peer credentials must serve.
pub async fn polkit(daemon: &Arc<Daemon>) -> Result<Option<Polkit>> {
    let seen = &daemon.bus.has_seen_polkit;
    let Some(Link { connection, .. }) = link(daemon).await? else {
        anyhow::ensure!(!seen.load(Relaxed), "the system bus has gone, and polkit with it");
        return Ok(None);
    };
    if !seen.load(Relaxed) && !in_time(has_polkit(&connection)).await? {
        return Ok(None);
    }
    seen.store(true, Relaxed);
    Polkit::on(&connection).await.map(Some)
}

/// Keeps the daemon's name on a bus that starts late or restarts.
pub async fn stay_connected(daemon: &Arc<Daemon>) {
    if !daemon.bus.wanted {
        return;
    }
    loop {
        let _ = polkit(daemon).await;
        if let Ok(Some(link)) = link(daemon).await {
            link.connection.closed().await;
        }
        sleep(RETRY).await;
    }
}

pub async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, call).await.ok().context("there was no answer on the system bus")?
}

/// zbus gives the same words as an error and as its source.
pub fn plain(error: zbus::Error) -> anyhow::Error {
    anyhow::Error::msg(error.to_string())
}

async fn connect(daemon: &Arc<Daemon>) -> Result<Option<Link>> {
    let builder = Builder::system().serve_at(dbus::PATH, dbus::Service(daemon.clone()));
    let connection = match builder.build().await {
        Err(zbus::Error::Connection(error, _)) if is_absence(&error) => return Ok(None),
        result => result.map_err(plain)?,
    };
    let flags = zbus::fdo::RequestNameFlags::DO_NOT_QUEUE;
    let name_fault =
        connection.request_name_with_flags(dbus::NAME, flags).await.err().map(|error| {
            format!(
                "cannot own {0}: {error}. Is {0}.conf installed for the system bus?",
                dbus::NAME
            )
        });
    name_fault.iter().for_each(|fault| daemon.journal.warn(fault.clone()));
    Ok(Some(Link { connection, name_fault }))
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// Running, or installed so that the bus starts it on demand.
async fn has_polkit(connection: &Connection) -> Result<bool> {
    let bus = DBusProxy::new(connection).await?;
    Ok(bus.name_has_owner(polkit::NAME.try_into()?).await?
        || bus.list_activatable_names().await?.iter().any(|name| name.as_str() == polkit::NAME))
}
