//! A change that the page may not save, left for a terminal to review again. There is one at a time.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::disk::{Disk, Local, optional};
use vaultsudo_policy::MAX_BYTES;
use vaultsudo_policy::shelf::USER_FOLDER;

use crate::save::put_private;
use crate::{Desk, Document};

const VERSION: u32 = 1;
const CODE_DIGITS: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Handover {
    version: u32,
    file: String,
    previous: Option<Digest>,
    text: String,
}

/// `id` opened the document. Returns the code that [`take`] needs.
pub fn leave(id: &str, document: &Document, text: &str) -> Result<String> {
    let (file, previous, text) = (id.into(), document.hash(), text.into());
    let stored = serde_json::to_string(&Handover { version: VERSION, file, previous, text })?;
    put_private(&path(&document.desk), &stored).context("cannot hand the change over")?;
    Ok(code(stored.as_bytes()))
}

/// The code names the content, so that a token cannot swap the change after its owner has read it.
pub fn take(desk: &Desk, given: &str) -> Result<(Document, Vec<u8>)> {
    let stored = optional(Local.read(&path(desk), MAX_BYTES)).context("cannot read the change")?;
    let stored = stored.filter(|stored| code(stored).eq_ignore_ascii_case(given.trim()));
    let handover = stored.and_then(|stored| serde_json::from_slice::<Handover>(&stored).ok());
    let handover = handover.filter(|it| it.version == VERSION).context(
        "no change waits under that code: it was saved or replaced, or is another user's. Hand it \
         over on the page again.",
    )?;
    let document = desk.open(&handover.file)?;
    ensure!(
        document.hash() == handover.previous,
        "{} has changed since the page reviewed this. Review it there again.",
        document.shown()
    );
    let text = document.dress(&handover.text);
    Ok((document, text))
}

/// One that stays does no harm, since its file has changed.
pub fn clear(desk: &Desk) {
    let _ = fs::remove_file(path(desk));
}

fn path(desk: &Desk) -> PathBuf {
    desk.home.join(USER_FOLDER).join("proposed.json")
}

fn code(stored: &[u8]) -> String {
    format!("{:.CODE_DIGITS$}", Digest::of(stored).to_string())
}
