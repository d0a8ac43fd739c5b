//! What bundles need to know of a record. It is read as plain JSON, so that an action is hashed as
//! it was recorded, whichever version wrote it.

use std::time::SystemTime;

use serde::Deserialize;
use serde_json::Value;
use vaultsudo_common::Digest;

use crate::record::Body;
use crate::seen::Seen;

#[derive(Deserialize)]
pub struct Facts {
    pub session: Option<String>,
    pub uid: Option<u32>,
    pub event: Value,
}

impl Facts {
    pub fn of(seen: &Seen) -> Option<(SystemTime, Self)> {
        let body: Body<Self> = serde_json::from_str(seen.sealed.body).ok()?;
        Some((humantime::parse_rfc3339(&body.time).ok()?, body.entry))
    }

    /// The text at a JSON pointer in the event, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.event.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.text("/type")
    }

    pub fn policy(&self) -> Option<Digest> {
        self.text("/policy").parse().ok()
    }

    /// For a `records_lost`, when the losses began. A time that cannot be read could be any.
    pub fn lost_since(&self) -> Option<SystemTime> {
        let since = || humantime::parse_rfc3339(self.text("/since"));
        (self.kind() == "records_lost").then(|| since().unwrap_or(SystemTime::UNIX_EPOCH))
    }

    /// The session, and the request or grant, that the event belongs to.
    pub fn case(&self) -> (Option<String>, String) {
        let id = if self.kind() == "grant_used" { "/grant" } else { "/request" };
        (self.session.clone(), self.text(id).into())
    }

    /// Whether this is a decision that lets the call go ahead.
    pub fn allows(&self) -> bool {
        matches!(self.text("/decision/outcome"), "approved" | "observed")
    }
}
