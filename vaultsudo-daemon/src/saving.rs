//! The daemon's part in the policy editor: the password and the record. The client writes the file,
//! with its user's rights, so the daemon lends nobody its own.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::request::Proof;
use vaultsudo_common::saving::{Effect, Saving};

use crate::daemon::Daemon;
use crate::limits::PATH_BYTES;
use crate::peer::Peer;
use crate::{authority, polkit, throttle};

/// With no `saving`, only refuses a session.
pub async fn admit(daemon: &Arc<Daemon>, peer: &Peer, saving: Option<Saving>) -> Result<()> {
    authority::keep_sessions_out(daemon, peer, "edit a policy").await?;
    let Some(saving) = saving else { return Ok(()) };
    ensure!(saving.file.0.len() <= PATH_BYTES, "the file's path is over {PATH_BYTES} bytes");
    let uid = peer.party.uid;
    let mut proof = Proof::PeerCredentials;
    if saving.by_token && saving.effect >= Effect::Loosens {
        let summary = format!("Save {saving}. This was asked for on the page of `vaultsudo web`.");
        // polkit asks root for nothing, which would prove no more than the token does.
        ensure!(
            uid != 0 && authority::confirm(daemon, peer, polkit::POLICY, &summary).await?,
            "nothing was saved: this change may loosen policy, and a token with no password behind \
             it cannot do that. Use `vaultsudo policy edit` in a terminal."
        );
        proof = Proof::Polkit;
    }
    let event = Event::PolicySaved { saving, proof };
    daemon.throttles.admit(uid, None, throttle::weight(event.clone())).await;
    let entry = Entry { session: None, uid: Some(uid), event };
    let recorded = daemon.recorder.queue([entry]).durable().await;
    recorded.map_err(|cause| anyhow!("nothing was saved, as it could not be recorded: {cause}"))
}
