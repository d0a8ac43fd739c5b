//! `vaultsudo-courier`: makes the daemon's outgoing requests, with no privilege. Its standard input
//! is the line to the daemon, and it ends with that.
//!
//! Records come to the [`desk`]. The [`lookout`] and the [`thresholds`] turn them into alerts,
//! which wait in each receiver's [`outbox`] until they are sent to one of the [`services`].

mod alert;
mod ciba;
mod desk;
mod ledger;
mod lookout;
mod outbox;
mod queue;
mod services;
mod thresholds;
mod unattended;

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, bail};
use nix::unistd::{self, Gid, Uid};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use vaultsudo_common::courier::{Return, ToCourier};
use vaultsudo_common::wire;

use crate::desk::Desk;

/// Its user and group where systemd makes none. Distributions give it to no account, and the
/// gateway's, at worst `nobody`, must not be shared.
const UNASSIGNED: u32 = 65533;

fn main() -> Result<()> {
    give_up_rights().context("cannot give up root")?;
    let Some(ToCourier::Brief(brief)) = next()? else { return Ok(()) };
    let desk = Desk::open(*brief);
    let line = Arc::new(Mutex::new(io::stdin()));
    while let Some(message) = next()? {
        match message {
            ToCourier::Brief(brief) => desk.rebrief(*brief),
            ToCourier::Errand { id, errand } => {
                let (desk, line) = (desk.clone(), line.clone());
                thread::spawn(move || {
                    let answer = desk.perform(errand).map_err(|error| format!("{error:#}"));
                    let _ = wire::send(&*line.lock().unwrap(), &Return { id, answer }, &[]);
                });
            }
        }
    }
    Ok(())
}

fn next() -> Result<Option<ToCourier>> {
    match wire::receive(io::stdin()) {
        Ok(message) => Ok(Some(message)),
        Err(error) => match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Ok(None),
            _ => bail!("cannot hear from vaultsudod, which alone starts this program: {error}"),
        },
    }
}

fn give_up_rights() -> Result<()> {
    if unistd::geteuid().is_root() {
        let (uid, gid) = (Uid::from_raw(UNASSIGNED), Gid::from_raw(UNASSIGNED));
        unistd::setgroups(&[])?;
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
    }
    rustix::thread::set_no_new_privs(true)?;
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
