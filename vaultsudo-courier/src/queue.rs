//! The alerts that wait for one receiver: which goes next, and what a flood makes of them.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use vaultsudo_common::courier::{Kind, Topic};

use crate::alert::Alert;

const ROOM: usize = 256;
/// After this an alert is no news. One that closes another is kept for as long as there is room.
const LIFE: Duration = Duration::from_secs(60 * 60);

pub struct Queue {
    kind: Kind,
    /// Oldest first. One stays here while it is being sent.
    waiting: Vec<Waiting>,
    pub folded: u64,
    pub dropped: u64,
}

struct Waiting {
    alert: Alert,
    /// The receiver may have it, so it must not change.
    is_tried: bool,
}

impl Queue {
    pub fn new(kind: Kind) -> Self {
        Self { kind, waiting: Vec::new(), folded: 0, dropped: 0 }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// `allowance` is how many the receiver's rate lets out at once. Beyond it, alike ones fold.
    pub fn push(&mut self, alert: &Alert, allowance: usize) {
        if alert.closes && !self.needs_closing(alert) {
            return;
        }
        if self.len() >= allowance.min(ROOM / 2)
            && let Some(like) = self.like(alert)
        {
            like.more += 1;
            self.folded += 1;
            return;
        }
        self.waiting.push(Waiting { alert: alert.clone(), is_tried: false });
        if self.len() > ROOM {
            let least = (0..self.len()).min_by_key(|&at| self.waiting[at].alert.severity);
            self.waiting.remove(least.expect("there are many"));
            self.dropped += 1;
        }
    }

    /// The oldest of the most severe, unless an older one has the same key.
    pub fn next(&mut self, now: SystemTime) -> Option<Alert> {
        let is_stale = |it: &mut Waiting| !it.alert.closes && it.alert.time + LIFE < now;
        self.dropped += self.waiting.extract_if(.., is_stale).count() as u64;
        let key =
            self.waiting.iter().min_by_key(|it| Reverse(it.alert.severity))?.alert.key.clone();
        let next = self.waiting.iter_mut().find(|it| it.alert.key == key)?;
        next.is_tried = true;
        Some(next.alert.clone())
    }

    pub fn remove(&mut self, id: &str) {
        self.waiting.retain(|it| it.alert.id != id);
    }

    /// A person need not hear of a request that is closed already. A webhook hears of all.
    fn needs_closing(&mut self, closer: &Alert) -> bool {
        if self.kind == Kind::Webhook {
            return true;
        }
        let is_moot = |Waiting { alert, .. }: &mut Waiting| {
            alert.topic == Topic::Request && alert.key == closer.key && alert.more == 0
        };
        let withdrawn = self.waiting.extract_if(.., is_moot).next();
        self.kind == Kind::PagerDuty && withdrawn.is_none_or(|it| it.is_tried)
    }

    fn like(&mut self, new: &Alert) -> Option<&mut Alert> {
        // Each request is a trouble of its own only to PagerDuty, which must resolve each.
        let goes_by_session = new.topic == Topic::Request && self.kind != Kind::PagerDuty;
        let latest =
            self.waiting.iter_mut().rfind(|Waiting { alert, .. }| match goes_by_session {
                true => (alert.name, &alert.session) == (new.name, &new.session),
                false => alert.key == new.key,
            })?;
        let is_alike = (latest.alert.closes, latest.alert.severity) == (new.closes, new.severity);
        (is_alike && !latest.is_tried).then_some(&mut latest.alert)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alert::Severity;

    fn request(id: usize, closes: bool) -> Alert {
        let name = if closes { "closed" } else { "opened" };
        Alert { closes, ..Alert::new(name, Topic::Request, Severity::Warning, id.to_string()) }
    }

    fn risk(severity: Severity, closes: bool) -> Alert {
        let name = if closes { "lowered" } else { "raised" };
        Alert { closes, ..Alert::new(name, Topic::Risk, severity, "risk".into()) }
    }

    fn drain(queue: &mut Queue) -> Vec<(&'static str, u64)> {
        let next = || {
            let alert = queue.next(SystemTime::now())?;
            queue.remove(&alert.id);
            Some((alert.name, alert.more))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_flood_folds_and_what_is_graver_goes_first() {
        let mut queue = Queue::new(Kind::Slack);
        (0..1000).for_each(|id| queue.push(&request(id, false), 2));
        queue.push(&risk(Severity::Critical, false), 2);
        assert_eq!(drain(&mut queue), [("raised", 0), ("opened", 0), ("opened", 998)]);
        assert_eq!((queue.folded, queue.dropped), (998, 0));
    }

    #[test]
    fn a_full_queue_drops_the_least_grave_and_counts_them() {
        let mut queue = Queue::new(Kind::PagerDuty);
        queue.push(&risk(Severity::Error, false), 0);
        (0..1000).for_each(|id| queue.push(&request(id, false), 0));
        assert_eq!((queue.len(), queue.dropped), (ROOM, 1001 - ROOM as u64));
        assert_eq!(drain(&mut queue)[0], ("raised", 0));
    }

    #[test]
    fn the_alerts_of_one_trouble_keep_their_order() {
        let mut queue = Queue::new(Kind::PagerDuty);
        let [error, critical] = [Severity::Error, Severity::Critical];
        for (severity, closes) in [(error, false), (error, true), (critical, false)] {
            queue.push(&risk(severity, closes), 0);
        }
        assert_eq!(drain(&mut queue), [("raised", 0), ("lowered", 0), ("raised", 0)]);
    }

    #[test]
    fn a_closed_request_is_withdrawn_and_resolved_only_if_it_may_have_gone_out() {
        for (kind, is_tried, sent) in [
            (Kind::Ntfy, true, &[][..]),
            (Kind::PagerDuty, false, &[]),
            (Kind::PagerDuty, true, &[("closed", 0)]),
            (Kind::Webhook, false, &[("opened", 0), ("closed", 0)]),
        ] {
            let mut queue = Queue::new(kind);
            queue.push(&request(1, false), 9);
            drop(is_tried.then(|| queue.next(SystemTime::now())));
            queue.push(&request(1, true), 9);
            assert_eq!(drain(&mut queue), sent, "{kind:?}");
        }
    }

    #[test]
    fn an_old_alert_is_dropped_and_what_closes_it_is_not() {
        let mut queue = Queue::new(Kind::PagerDuty);
        queue.push(&risk(Severity::Error, false), 9);
        queue.push(&risk(Severity::Error, true), 9);
        assert_eq!(queue.next(SystemTime::now() + 2 * LIFE).unwrap().name, "lowered");
        assert_eq!(queue.dropped, 1);
    }
}
