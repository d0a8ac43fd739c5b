//! The file of approvers. It is read for each use, so nothing in memory can be out of date.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_audit::disk;
use vaultsudo_common::approver::{Credential, Registered};
use vaultsudo_common::layout::Layout;

use crate::advice::Advise;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Registry {
    version: u32,
    pub approvers: Vec<Registered>,
}

impl Registry {
    pub fn load(layout: &Layout) -> Result<Self> {
        let path = path(layout);
        let read = || {
            let Some(bytes) = disk::if_present(fs::read(&path))? else {
                return Ok(Self { version: VERSION, approvers: Vec::new() });
            };
            let registry: Self = serde_json::from_slice(&bytes)?;
            ensure!(registry.version == VERSION, "it is from another version of VaultSudo");
            Ok(registry)
        };
        let what = format!("cannot read {}", path.display());
        read().advise(&what, "Restore it, or move it away and add the approvers again.")
    }

    pub(super) async fn save(&self, layout: &Layout) -> Result<()> {
        let (path, bytes) = (path(layout), serde_json::to_vec_pretty(self)?);
        Ok(tokio::task::spawn_blocking(move || disk::replace(&path, &bytes, 0o600)).await??)
    }

    pub(super) fn named(&mut self, name: &str) -> Result<&mut Registered> {
        self.approvers.iter_mut().find(|it| it.name == name).with_context(|| {
            format!("there is no approver {name}. `vaultsudo approver list` shows who there is.")
        })
    }

    /// The credential with this id, and whose it is.
    pub(super) fn holder(&self, id: &str) -> Result<(&Registered, &Credential)> {
        let found = self.credentials().find(|(_, credential)| credential.id == id);
        found.context("that passkey is not enrolled here. An administrator can send you a link.")
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = (&Registered, &Credential)> {
        self.approvers.iter().flat_map(|one| one.credentials.iter().map(move |it| (one, it)))
    }
}

/// Fails unless the approver is active, and that user is one of theirs.
pub fn answers_for(approver: &Registered, uid: u32) -> Result<()> {
    is_active(approver)?;
    let name = &approver.name;
    ensure!(approver.remit.users.contains(&uid), "approver {name} does not answer for uid {uid}");
    Ok(())
}

pub(super) fn is_active(Registered { name, suspended, .. }: &Registered) -> Result<()> {
    ensure!(!suspended, "approver {name} is suspended. An administrator can resume them.");
    Ok(())
}

fn path(layout: &Layout) -> PathBuf {
    layout.state().join("approvers.json")
}
