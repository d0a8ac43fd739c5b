//! The record of what grants let through. It never makes a call wait: beyond a bound, uses are
//! counted instead of listed.

use std::collections::BTreeMap;
use std::sync::Arc;

use vaultsudo_common::grant::Grant;
use vaultsudo_common::record::Event;
use vaultsudo_common::time::BootTime;

use crate::limits;
use crate::recorder::Recorder;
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

/// Returns whether the use got a record of its own.
pub fn record(recorder: &Recorder, live: &Arc<Live>, grant: &Grant, case: &Case) -> bool {
    let mut uses = live.uses.lock().unwrap();
    if uses.period_ends.is_none_or(BootTime::has_passed) {
        (uses.period_ends, uses.listed) = (Some(BootTime::after(limits::USE_PERIOD)), 0);
    }
    let listed = uses.listed + case.weight.div_ceil(USE_BYTES);
    if listed <= limits::USES_LISTED {
        uses.listed = listed;
        let Case { question, hash, recorded, policy, .. } = case.clone();
        let (summary, by, grant) = (shorten(&recorded), grant.by.clone(), grant.id.clone());
        recorder.queue([live.entry(Event::GrantUsed {
            grant,
            hash,
            summary,
            question,
            policy,
            by,
        })]);
        return true;
    }
    if uses.unlisted.is_empty() {
        let (recorder, live) = (recorder.clone(), live.clone());
        tokio::spawn(async move {
            tokio::time::sleep(limits::USE_TALLY).await;
            flush(&recorder, &live);
        });
    }
    *uses.unlisted.entry(grant.id.clone()).or_default() += 1;
    false
}

/// Records the counts so far.
pub fn flush(recorder: &Recorder, live: &Live) {
    for (grant, uses) in std::mem::take(&mut live.uses.lock().unwrap().unlisted) {
        recorder.queue([live.entry(Event::GrantTally { grant, uses })]);
    }
}
