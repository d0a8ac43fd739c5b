//! Whether the session may have a signature that logs in. A stand-in announces a login before it
//! connects, so that one question covers both.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use vaultsudo_common::keys::{Login, Plea, Purpose};
use vaultsudo_common::time::BootTime;

use super::hosts::{Hosts, is_host_name};
use super::{Guest, ssh_agent};
use crate::host_key::fingerprint;

/// How long an approved login may take to reach its signature.
const LIFE: Duration = Duration::from_secs(120);
const USER_BYTES: usize = 256;

/// Each is good for one signature.
#[derive(Default)]
pub struct Approved(Mutex<Vec<(Login, BootTime)>>);

/// Asks nothing if none of the user's keys could log in. The connection then asks as any other.
pub fn announce(guest: &Guest, login: Login, is_direct: bool) -> Result<()> {
    ensure!(login.user.len() <= USER_BYTES, "a user's name has at most {USER_BYTES} bytes");
    let host = (login.host.clone(), login.port);
    // If the settings cannot be used, the signature will say so.
    let Some(hosts) = is_host_name(&login.host).then(|| Hosts::read(guest).ok()).flatten() else {
        return Ok(());
    };
    let keys = hosts.known.keys_of(&host);
    if keys.is_empty() || !ssh_agent::has_keys(guest) {
        return Ok(());
    }
    if hosts.is_for_git(&login.user, &host) {
        return Err(guest.judge.forbid(Purpose::GitLogin(login), None));
    }
    let permit = guest.judge.use_key(Purpose::Login(login.clone()), None, detail(&keys))?;
    permit.spend(|| {
        let mut approved = guest.holder.approved.0.lock().unwrap();
        approved.retain(|(_, until)| !until.has_passed());
        approved.push((login, BootTime::after(LIFE)));
        Ok(())
    })?;
    let (host, port) = host;
    if is_direct { guest.judge.plead(&Plea::Pass { host, port }) } else { Ok(()) }
}

/// `host_key` must have signed the identifier of the connection that this login is for.
pub fn admit<T>(
    guest: &Guest,
    user: &str,
    host_key: &[u8],
    sign: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (hosts, detail) = (Hosts::read(guest)?, detail(&[host_key]));
    let login = |(host, port)| Login { user: user.into(), host, port };
    let mut approved = guest.holder.approved.0.lock().unwrap();
    approved.retain(|(_, until)| !until.has_passed());
    let announced: Vec<_> = approved.iter().map(|(it, _)| (it.host.clone(), it.port)).collect();
    let names = [hosts.with_key(guest, host_key)?, hosts.known.hosts_with(host_key, &announced)];
    let names = names.concat();
    if let Some(host) = names.iter().find(|host| hosts.is_for_git(user, host)) {
        drop(approved);
        return Err(guest.judge.forbid(Purpose::GitLogin(login(host.clone())), detail));
    }
    let is_this = |it: &Login| it.user == user && names.contains(&(it.host.clone(), it.port));
    let found = approved.iter().position(|(login, _)| is_this(login));
    let is_approved = found.map(|at| approved.swap_remove(at)).is_some();
    drop(approved);
    match names.into_iter().next() {
        Some(_) if is_approved => sign(),
        Some(host) => guest.judge.use_key(Purpose::Login(login(host)), None, detail)?.spend(sign),
        None => Err(guest.judge.forbid(Purpose::StrayLogin { user: user.into() }, detail)),
    }
}

fn detail(keys: &[&[u8]]) -> Option<String> {
    let fingerprints: Vec<_> = keys.iter().map(|key| fingerprint(key)).collect();
    Some(format!("host key {}", fingerprints.join(" or ")))
}
