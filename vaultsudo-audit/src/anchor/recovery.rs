//! Starting again when the key is lost or the chain was rolled back. Nobody can sign for the old
//! chain then, so it is set aside whole, and the new one's first record says so.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Event, Recovery};

use super::origin::Origin;
use super::tally::Tally;
use super::{Settings, Writer, check, custody};
use crate::chain::Lock;
use crate::error::{During, Error};
use crate::key::{self, Stored};
use crate::{disk, verify};

const MAX_REASON: usize = 1024;

/// Exists while files are being moved.
fn under_way(layout: &Layout) -> PathBuf {
    layout.state().join("audit.recovering")
}

/// Exists from then until the new chain has recorded it.
fn unannounced(layout: &Layout) -> PathBuf {
    layout.state().join("audit.recovered")
}

/// Returns the folder that now holds the old chain. After a crash, running it again finishes it.
pub fn recover(layout: &Layout, reason: &str) -> Result<PathBuf, Error> {
    if reason.trim().is_empty() || reason.len() > MAX_REASON {
        return Err(Error::BadReason(MAX_REASON));
    }
    let _lock = Lock::take(layout)?;
    let recovery = match super::load(&under_way(layout))? {
        Some(recovery) => recovery,
        None => {
            let recovery = examine(layout, reason)?;
            super::store(&under_way(layout), &recovery)?;
            recovery
        }
    };
    let folder = layout.state().join("retired").join(&recovery.folder);
    let retired = Layout::under(&folder);
    disk::make_private_folder(&retired.state())?;
    disk::sync_name(&folder).during("write", &folder)?;

    let places: [fn(&Layout) -> PathBuf; 8] = [
        Layout::audit,
        Layout::public_key,
        disk::head_note,
        disk::handover,
        Origin::path,
        Tally::path,
        key::next,
        disk::secret_key,
    ];
    // A daemon that was refused in the meantime has made an empty folder for the chain.
    for place in places.into_iter().filter(|place| !place(&retired).exists()) {
        disk::rename(&place(layout), &place(&retired))?;
    }
    // With its counter left, the old chain could be put back and pass. The TPM may be gone, though.
    if let Ok(Some(Stored::Sealed(key))) = Stored::read(&disk::secret_key(&retired))
        && let Some(tpm) = Settings::load(layout)?.tpm
    {
        let _ = tpm.delete(key.counter());
    }
    disk::rename(&under_way(layout), &unannounced(layout))?;
    Ok(folder)
}

fn examine(layout: &Layout, reason: &str) -> Result<Recovery, Error> {
    if matches!(key::has_history(layout), Ok(false)) && !disk::secret_key(layout).exists() {
        return Err(Error::Missing(layout.public_key()));
    }
    let verified = verify(layout).ok();
    let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    Ok(Recovery {
        reason: reason.into(),
        folder: now.replace(':', ""),
        old_key: key::public(layout).ok().flatten().map(hex::encode),
        old_records: verified.as_ref().map(|chain| chain.records),
        old_head: verified.map(|chain| chain.head),
        finding: check(layout, None, &[], true).err().map(|error| error.to_string()),
    })
}

pub fn refuse_if_unfinished(layout: &Layout) -> Result<(), Error> {
    if under_way(layout).exists() { Err(Error::Recovering) } else { Ok(()) }
}

pub fn announce(layout: &Layout, writer: &impl Writer) -> Result<(), Error> {
    let path = unannounced(layout);
    let Some(recovery) = super::load(&path)? else { return Ok(()) };
    if writer.run(Box::new(|_| Ok(Vec::new())))? == 0 {
        custody::record(writer, Event::Recovered(recovery))?;
    }
    fs::remove_file(&path).during("remove", &path)
}
