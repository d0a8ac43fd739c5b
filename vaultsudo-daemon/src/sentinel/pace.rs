//! How much a session does in a minute.

use std::time::Duration;

use vaultsudo_common::sentinel::Signal;
use vaultsudo_common::time::BootTime;

use super::settings;
use crate::daemon::Daemon;
use crate::sessions::Live;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) enum Meter {
    Calls,
    Reads,
    /// Of tools' results.
    Bytes,
}

#[derive(Default)]
pub(super) struct Pace {
    minute_ends: Option<BootTime>,
    counts: [u64; 3],
    /// The command that asked last.
    pub asker: Option<u32>,
}

/// Gives a signal as the minute's count passes its limit, and so once a minute at most.
pub(super) fn measure(daemon: &Daemon, live: &Live, meter: Meter, amount: u64) -> Option<Signal> {
    if amount == 0 {
        return None;
    }
    let (key, signal) = match meter {
        Meter::Calls => ("calls_per_minute", Signal::CallRate),
        Meter::Reads => ("reads_per_minute", Signal::ReadVolume),
        Meter::Bytes => ("read_bytes_per_minute", Signal::ReadVolume),
    };
    let limit = settings(daemon, live).get(key).whole();
    let mut pace = live.sentinel.pace.lock().unwrap();
    if pace.minute_ends.is_none_or(BootTime::has_passed) {
        (pace.minute_ends, pace.counts) = (Some(BootTime::after(MINUTE)), [0; 3]);
    }
    let count = &mut pace.counts[meter as usize];
    let before = std::mem::replace(count, count.saturating_add(amount));
    (before <= limit && *count > limit).then_some(signal)
}
