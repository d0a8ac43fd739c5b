//! Records a session's allowed work. It has an allowance of its own, and loses detail beyond that,
//! so it never slows a question and cannot fill the disk faster than questions can.

use vaultsudo_common::activity::Activity;
use vaultsudo_common::record::Event;

use crate::daemon::Daemon;
use crate::sessions::Live;
use crate::throttle;

/// `None` has the supervisor send it again.
pub async fn record(daemon: &Daemon, live: &Live, mut activity: Activity) -> Option<()> {
    let session = &live.dossier.session;
    let weight = |activity: &Activity| throttle::weight(Event::Activity(activity.clone()));
    while !daemon.throttles.affords_activity(session.uid, weight(&activity)) && activity.shed() {}
    let is_last = activity.last;
    let receipt = daemon.recorder.queue([live.entry(Event::Activity(activity))]);
    // A session's end does not wait for the disk.
    if is_last { Some(()) } else { receipt.durable().await.ok() }
}
