//! The daemon's key for redaction. Every entry passes [`redact`] on its way into the chain.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Entry;
use vaultsudo_redact::{Key, Redactor};

static KEY: OnceLock<Key> = OnceLock::new();

/// Call before anything is recorded.
pub fn open(layout: &Layout) -> Result<()> {
    let key = Key::open(layout).with_context(|| {
        format!(
            "cannot use {}. Restore it, or remove it to start a new one: the chain still \
             verifies, but what was redacted so far can then no longer be confirmed",
            Key::path(layout).display()
        )
    })?;
    KEY.set(key).ok().context("a record was made before the key for redaction was read")
}

pub fn redactor(session: &str) -> Redactor<'_> {
    Redactor::new(KEY.get_or_init(Key::random), session)
}

pub fn redact(entry: &mut Entry) {
    redactor(entry.session.as_deref().unwrap_or_default()).event(&mut entry.event);
}
