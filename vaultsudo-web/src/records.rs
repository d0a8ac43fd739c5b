//! Records as the API shows them, and one follower of the chain for every open stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::broadcast;
use vaultsudo_audit::Record;
use vaultsudo_common::client::Command;

use crate::Shared;
use crate::answer::{Failure, spelled_out};

/// How often to try a daemon that is down.
pub const RECONNECT: Duration = Duration::from_millis(250);
const SUMMARY_BYTES: usize = 2000;
const BACKLOG: usize = 512;

/// Sends each new record as [`brief`] JSON, with whose it is.
pub struct Live(pub broadcast::Sender<(Option<u32>, Arc<str>)>);

impl Default for Live {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

/// A line of a listing, of bounded size.
pub fn brief(record: &Record) -> Value {
    let summary = record.summary();
    let shown = &summary[..summary.floor_char_boundary(SUMMARY_BYTES)];
    json!({
        "seq": record.seq,
        "time": record.time,
        "session": record.entry.session,
        "uid": record.entry.uid,
        "type": record.kind(),
        "outcome": record.outcome(),
        "warning": record.is_warning(),
        "summary": shown,
        "cut": shown.len() < summary.len(),
        "hash": record.hash,
    })
}

pub async fn follow(app: Shared) {
    let mut seen = u64::MAX;
    loop {
        // Each stream's own watch tells it that the daemon is down.
        let Err(_) = relay(&app, &mut seen).await;
        tokio::time::sleep(RECONNECT).await;
    }
}

async fn relay(app: &Shared, seen: &mut u64) -> Result<Infallible, Failure> {
    // A recovered chain counts from 1 again.
    *seen = app.daemon.last().await?.min(*seen);
    let call = app.daemon.call(&Command::AuditAfter { seq: *seen }).await?;
    loop {
        let record = call.record().await?;
        *seen = record.seq;
        if app.records.0.receiver_count() > 0 {
            let json = spelled_out(brief(&record)).to_string();
            let _ = app.records.0.send((record.entry.uid, json.into()));
        }
    }
}
