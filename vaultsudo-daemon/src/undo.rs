//! The daemon's part in undo: each user's store, its settings, and the record of an undo. Root
//! never looks into a store.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Entry, Event};
use vaultsudo_common::session::Account;
use vaultsudo_common::undo::{Deed, Keeping};

use crate::daemon::Daemon;
use crate::peer::Peer;
use crate::{authority, id, throttle};

const MAX_ID: usize = 32;
const UNITS: [(&str, u64); 9] = [
    ("b", 1),
    ("kb", 1000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    version: u32,
    enabled: bool,
    quota: String,
    keep: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { version: 1, enabled: true, quota: "10 GB".into(), keep: "7 days".into() }
    }
}

/// Makes the user's store if need be. None if undo is turned off.
pub fn prepare(layout: &Layout, user: &Account) -> Result<Option<Keeping>> {
    let path = layout.undo_settings();
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(Into::into),
    };
    let limits = text.and_then(|text| parse(&text));
    let limits =
        limits.with_context(|| format!("cannot use {}. Correct or remove it", path.display()))?;
    let Some((quota, keep_seconds)) = limits else { return Ok(None) };
    let store = layout.undo_store(user.uid);
    if !store.symlink_metadata().is_ok_and(|it| it.uid() == user.uid) {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&store);
        made.and_then(|()| chown(&store, Some(user.uid), Some(user.gid)))
            .with_context(|| format!("cannot make {}", store.display()))?;
    }
    Ok(Some(Keeping { store: store.into(), quota, keep_seconds }))
}

/// For a new session: that of none that runs, and of none that is kept.
pub fn fresh_id(daemon: &Daemon, user: &Account) -> String {
    let store = daemon.layout.undo_store(user.uid);
    id::session(|id| daemon.sessions.get(id).is_some() || store.join(id).exists())
}

fn parse(text: &str) -> Result<Option<(u64, u64)>> {
    let Settings { version, enabled, quota, keep } = vaultsudo_common::settings::parse(text)?;
    ensure!(version == 1, "this release reads only `version = 1`");
    let quota = size(&quota).context("`quota` must be a size, such as \"10 GB\"")?;
    let keep =
        humantime::parse_duration(&keep).context("`keep` must be a time, such as \"7 days\"")?;
    Ok(enabled.then_some((quota, keep.as_secs())))
}

fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, bytes) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    number.parse::<u64>().ok()?.checked_mul(*bytes)
}

/// With no deed, only refuses a session.
pub async fn record(daemon: &Daemon, peer: &Peer, deed: Option<(String, Deed)>) -> Result<()> {
    authority::keep_sessions_out(daemon, peer, "undo a session's changes").await?;
    let Some((of, deed)) = deed else { return Ok(()) };
    ensure!(
        of.len() <= MAX_ID && of.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        "that is not a session's id"
    );
    // The id is the client's word, so the entry is not filed under what may be another's session.
    let (uid, event) = (peer.party.uid, Event::Undo { of, deed });
    daemon.throttles.admit(uid, None, throttle::weight(event.clone())).await;
    let entry = Entry { session: None, uid: Some(uid), event };
    let recorded = daemon.recorder.queue([entry]).durable().await;
    recorded.map_err(|cause| anyhow!("nothing was done, as it could not be recorded: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_read_as_people_save_them_and_mistakes_are_refused() {
        assert_eq!(parse("").unwrap(), Some((10_000_000_000, 7 * 86_400)));
        let saved = "\u{feff}quota = \"2MiB\"\r\n\r\nkeep = \"1h\"\r\n";
        assert_eq!(parse(saved).unwrap(), Some((2 << 20, 3600)));
        assert_eq!(parse("version = 1\nenabled = false").unwrap(), None);
        assert!(parse("version = 2").is_err());
        for bad in ["quota = '5'", "quota = '99999999999 TB'", "keep = 'ever'", "qouta = '1 GB'"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
