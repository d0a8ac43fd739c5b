//! The record of what grants let through. While the disk is sound it makes no call wait: beyond a
//! bound, uses are counted instead of listed.

use std::collections::BTreeMap;
use std::sync::Arc;

use vaultsudo_common::grant::Grant;
use vaultsudo_common::record::Event;
use vaultsudo_common::time::BootTime;

use crate::daemon::Daemon;
use crate::limits;
use crate::recorder::{Receipt, Recorder};
use crate::requests::{Case, shorten};
use crate::sessions::Live;

/// A use counts once for each so many bytes of its record.
const USE_BYTES: usize = 4096;

/// One session's uses in the current period.
#[derive(Default)]
pub struct Uses {
    period_ends: Option<BootTime>,
    listed: usize,
    /// By grant.
    unlisted: BTreeMap<String, u64>,
}

/// Whether a record that is queued now might well be lost. Looking at the free space catches a full
/// disk before the first write has failed.
pub fn must_wait(daemon: &Daemon) -> bool {
    // A file system with no fixed size reports no blocks.
    let is_low = |disk: rustix::fs::StatVfs| {
        disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < limits::LOW_DISK_BYTES
    };
    daemon.recorder.fault().is_some()
        || rustix::fs::statvfs(daemon.layout.audit()).map_or(true, is_low)
}

/// Records a use that is yet to happen, and must not on `Err`. `Ok` says whether it is listed.
pub async fn admit(
    daemon: &Daemon,
    live: &Arc<Live>,
    grant: &Grant,
    case: &Case,
) -> Result<bool, String> {
    let receipt = match must_wait(daemon) {
        true => list(&daemon.recorder, live, grant, case),
        false => match record(&daemon.recorder, live, grant, case) {
            Some(receipt) if !receipt.is_queued() => receipt,
            receipt => return Ok(receipt.is_some()),
        },
    };
    let unrecorded = |cause| format!("the grant's use could not be recorded: {cause}");
    receipt.durable().await.map(|()| true).map_err(unrecorded)
}

/// Returns a receipt if the use got a record of its own.
pub fn record(
    recorder: &Recorder,
    live: &Arc<Live>,
    grant: &Grant,
    case: &Case,
) -> Option<Receipt> {
    let mut uses = live.uses.lock().unwrap();
    if uses.period_ends.is_none_or(BootTime::has_passed) {
        (uses.period_ends, uses.listed) = (Some(BootTime::after(limits::USE_PERIOD)), 0);
    }
    let listed = uses.listed + case.weight.div_ceil(USE_BYTES);
    if listed <= limits::USES_LISTED {
        uses.listed = listed;
        return Some(list(recorder, live, grant, case));
    }
    if uses.unlisted.is_empty() {
        let (recorder, live) = (recorder.clone(), live.clone());
        tokio::spawn(async move {
            tokio::time::sleep(limits::USE_TALLY).await;
            flush(&recorder, &live);
        });
    }
    *uses.unlisted.entry(grant.id.clone()).or_default() += 1;
    None
}

fn list(recorder: &Recorder, live: &Live, grant: &Grant, case: &Case) -> Receipt {
    let Case { question, hash, recorded, policy, .. } = case.clone();
    let (summary, by, grant) = (shorten(&recorded), grant.by.clone(), grant.id.clone());
    recorder.queue([live.entry(Event::GrantUsed { grant, hash, summary, question, policy, by })])
}

/// Records the counts so far.
pub fn flush(recorder: &Recorder, live: &Live) {
    for (grant, uses) in std::mem::take(&mut live.uses.lock().unwrap().unlisted) {
        recorder.queue([live.entry(Event::GrantTally { grant, uses })]);
    }
}
