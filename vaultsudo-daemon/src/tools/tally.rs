//! The record of allowed calls. It shares the allowance of allowed work, and beyond that calls are
//! counted, so none waits.

use std::sync::Arc;

use vaultsudo_common::record::Event;

use crate::daemon::Daemon;
use crate::recorder::Recorder;
use crate::sessions::Live;
use crate::{limits, throttle};

pub fn record(daemon: &Daemon, live: &Arc<Live>, event: Event) {
    let weight = throttle::weight(event.clone());
    if daemon.throttles.affords_activity(live.dossier.session.uid, weight) {
        daemon.recorder.queue([live.entry(event)]);
        return;
    }
    let mut unlisted = live.tools.unlisted.lock().unwrap();
    *unlisted += 1;
    if *unlisted == 1 {
        let (recorder, live) = (daemon.recorder.clone(), live.clone());
        tokio::spawn(async move {
            tokio::time::sleep(limits::USE_TALLY).await;
            flush(&recorder, &live);
        });
    }
}

/// Records the count so far.
pub fn flush(recorder: &Recorder, live: &Live) {
    let count = std::mem::take(&mut *live.tools.unlisted.lock().unwrap());
    if count > 0 {
        recorder.queue([live.entry(Event::ToolTally { count })]);
    }
}
