//! Users' stored secrets, and the stand-ins for these and for those that a launch brings. No value
//! leaves here but in an envelope for a gateway.

mod marks;
mod store;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Error, Result, ensure};
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;
use vaultsudo_common::broker::{self, Binding, Brought, MAX_SECRETS, Secret, Stored, Swap, Value};
use vaultsudo_common::client::Reply;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_policy::{Bound, tokens};

use self::marks::Marks;
use self::store::{Opened, Store};
use crate::daemon::Daemon;
use crate::secrets;

const MAX_PARAMETERS: usize = 16;

/// By name. None until the files are read.
type Purse = Option<BTreeMap<String, Opened>>;

/// Keeps what it has opened, so that a launch does not wait for the TPM.
#[derive(Default)]
pub struct Broker(Mutex<HashMap<u32, Arc<tokio::sync::Mutex<Purse>>>>);

impl Broker {
    async fn lock(&self, uid: u32) -> OwnedMutexGuard<Purse> {
        let purse = self.0.lock().unwrap().entry(uid).or_default().clone();
        purse.lock_owned().await
    }
}

/// The same in each session, since agents remember which keys their user has accepted.
fn stand_in(uid: u32, value: &Value) -> String {
    let seed = secrets::redactor(&format!("stand-ins of {uid}")).salt(value.expose().as_bytes());
    tokens::stand_in(value, seed)
}

pub async fn list(daemon: &Daemon, uid: u32) -> Result<Vec<Stored>> {
    let purse = open(daemon, uid).await?;
    let describe = |(name, Opened { binding, value }): (&String, &Opened)| Stored {
        name: name.clone(),
        binding: binding.clone(),
        stand_in: value.as_ref().map(|value| stand_in(uid, value)).map_err(String::clone),
    };
    Ok(purse.iter().flatten().map(describe).collect())
}

pub async fn stand_ins(daemon: &Daemon, uid: u32, values: &[Value]) -> Result<Reply> {
    ensure!(values.len() <= MAX_SECRETS, "a launch may bring at most {MAX_SECRETS} secrets");
    let stand_ins = values.iter().map(|value| stand_in(uid, value)).collect();
    Ok(Reply::StandIns { stored: list(daemon, uid).await?, stand_ins })
}

/// Replaces any of that name, which running sessions then lose.
pub async fn add(daemon: &Daemon, uid: u32, name: String, secret: Secret) -> Result<()> {
    ensure!(broker::is_name(&name), "a secret is named as a variable is, such as SHOP_API_KEY");
    check(&secret.binding)?;
    let mut purse = open(daemon, uid).await?;
    let purse = purse.get_or_insert_default();
    ensure!(
        purse.len() < MAX_SECRETS || purse.contains_key(&name),
        "you have {MAX_SECRETS} secrets, which is the limit. Remove one first."
    );
    let (store, named, copy) = (Store::of(&daemon.layout, uid), name.clone(), secret.clone());
    let file = spawn_blocking(move || store.prepare(&named, &copy)).await??;
    let Secret { value, binding } = secret;
    record(daemon, uid, Event::SecretAdded { name: name.clone(), to: binding.to.clone() }).await?;
    if purse.get(&name).is_none_or(|old| old.binding != binding || old.value.as_ref() != Ok(&value))
    {
        Marks::of(&daemon.layout, uid).withdraw(&name)?;
    }
    spawn_blocking(move || file.write()).await??;
    purse.insert(name, Opened { binding, value: Ok(value) });
    Ok(())
}

pub async fn remove(daemon: &Daemon, uid: u32, name: String) -> Result<()> {
    let mut purse = open(daemon, uid).await?;
    let purse = purse.get_or_insert_default();
    ensure!(purse.contains_key(&name), "you have no such secret. See `vaultsudo secret list`.");
    Marks::of(&daemon.layout, uid).withdraw(&name)?;
    let (store, named) = (Store::of(&daemon.layout, uid), name.clone());
    spawn_blocking(move || store.remove(&named)).await??;
    purse.remove(&name);
    record(daemon, uid, Event::SecretRemoved { name }).await.context("the secret was removed")
}

/// For the gateway of a new session.
pub async fn envelope(daemon: &Daemon, uid: u32, brought: Vec<Brought>) -> Result<File> {
    ensure!(brought.len() <= MAX_SECRETS, "a launch may bring at most {MAX_SECRETS} secrets");
    brought.iter().try_for_each(|it| check(&it.secret.binding))?;
    // Held to the end, so that no mark is made for a secret that has just been removed.
    let mut purse = open(daemon, uid).await?;
    let (purse, mut all) = (purse.get_or_insert_default(), Vec::new());
    for (name, Opened { binding, value }) in purse.iter() {
        let Ok(value) = value.clone() else { continue };
        let secret = Secret { value, binding: binding.clone() };
        all.push(Brought { secret, stored: Some(name.clone()), is_from_file: false });
    }
    let (marks, mut swaps) = (Marks::of(&daemon.layout, uid), Vec::new());
    for Brought { secret, stored, is_from_file } in all.into_iter().chain(brought) {
        let is_current = |name| purse.get(name).is_some_and(|it| it.binding == secret.binding);
        ensure!(stored.iter().all(is_current), "your secrets changed just now. Try again.");
        let mark = stored.map(|name| marks.ensure(&name)).transpose()?;
        swaps.push(Swap { stand_in: stand_in(uid, &secret.value), secret, mark, is_from_file });
    }
    Ok(broker::enclose(&swaps)?)
}

/// Opens everyone's secrets afresh, which seals them as `tpm.toml` now says.
pub async fn reseal(daemon: Arc<Daemon>) {
    for uid in Store::owners(&daemon.layout) {
        *daemon.broker.lock(uid).await = None;
        let faults = match list(&daemon, uid).await {
            Ok(all) => all.into_iter().filter_map(|stored| stored.stand_in.err()).collect(),
            Err(error) => vec![format!("{error:#}")],
        };
        for fault in faults {
            daemon.journal.warn(format!("a secret of uid {uid} is not in use: {fault}"));
        }
    }
}

async fn open(daemon: &Daemon, uid: u32) -> Result<OwnedMutexGuard<Purse>> {
    let mut purse = daemon.broker.lock(uid).await;
    if purse.is_none() {
        let store = Store::of(&daemon.layout, uid);
        *purse = Some(spawn_blocking(move || store.open_all()).await??);
    }
    Ok(purse)
}

fn check(binding: &Binding) -> Result<()> {
    let query = binding.query.as_deref().unwrap_or_default();
    let is_word = |name: &String| broker::is_name(&name.replace(['-', '.'], "_"));
    ensure!(
        query.len() <= MAX_PARAMETERS && query.iter().all(is_word),
        "--query takes the name of a parameter, such as api_key, up to {MAX_PARAMETERS} times"
    );
    Bound::parse(&binding.to).map(drop).map_err(Error::msg)
}

async fn record(daemon: &Daemon, uid: u32, event: Event) -> Result<()> {
    daemon.throttles.admit(uid, None, serde_json::to_vec(&event)?.len()).await;
    let receipt = daemon.recorder.queue([Entry { session: None, uid: Some(uid), event }]);
    receipt.durable().await.map_err(Error::msg).context("that could not be recorded")
}
