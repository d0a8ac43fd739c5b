//! Finds the records that call for an alert.

use std::time::SystemTime;

use vaultsudo_audit::Record;
use vaultsudo_common::courier::Topic;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::Decision;
use vaultsudo_common::sentinel::Level;
use vaultsudo_common::text::printable;

use crate::alert::{Alert, Severity, TEXT_BYTES, abridge};
use crate::unattended::Unattended;

const RULE_BYTES: usize = 100;

#[derive(Default)]
pub struct Lookout(Unattended);

impl Lookout {
    pub fn observe(&mut self, records: &[Record]) -> Vec<Alert> {
        records.iter().filter(|it| !self.0.excuses(&it.entry)).flat_map(raised_by).collect()
    }
}

pub fn time_of(record: &Record) -> SystemTime {
    humantime::parse_rfc3339(&record.time).unwrap_or_else(|_| SystemTime::now())
}

fn raised_by(record: &Record) -> Vec<Alert> {
    let (event, session) = (&record.entry.event, record.entry.session.as_deref().unwrap_or("none"));
    let text = || match event {
        Event::Asked { summary, .. } | Event::Never { summary, .. } => printable(summary),
        _ => record.summary(),
    };
    let alerts = [request(event), violation(event, session), risk(event, session)];
    let alerts = alerts.into_iter().flatten().map(|alert| Alert {
        // A record that is read again after a crash gives the same id.
        id: format!("{:.32}-{}", record.hash.to_string(), alert.name.replace('.', "-")),
        text: abridge(&text(), TEXT_BYTES),
        rule: alert.rule.as_deref().map(|rule| abridge(&printable(rule), RULE_BYTES)),
        time: time_of(record),
        session: record.entry.session.clone(),
        uid: record.entry.uid,
        outcome: record.outcome(),
        seq: Some(record.seq),
        ..alert
    });
    alerts.collect()
}

fn request(event: &Event) -> Option<Alert> {
    let (name, how, id, hash, rule) = match event {
        Event::Asked { request, hash, question, .. } => {
            ("request.opened", "needs an answer", request, hash, &question.rule.name)
        }
        Event::Decided { request, hash, rule, .. } => {
            ("request.closed", "is closed", request, hash, rule)
        }
        _ => return None,
    };
    Some(Alert {
        title: format!("Request {id} {how}"),
        closes: matches!(event, Event::Decided { .. }),
        request: Some(id.clone()),
        hash: Some(*hash),
        rule: Some(rule.clone()),
        ..Alert::new(name, Topic::Request, Severity::Warning, format!("request/{id}"))
    })
}

fn violation(event: &Event, session: &str) -> Option<Alert> {
    let (name, title, hash, rule) = match event {
        Event::Never { hash, question, .. } => {
            ("violation.never", "Forbidden action refused", Some(*hash), Some(&question.rule.name))
        }
        Event::Decided { hash, decision: Decision::Never { rule }, .. } => {
            ("violation.never", "Forbidden action refused", Some(*hash), Some(&rule.name))
        }
        Event::Trespass { .. } => ("violation.trespass", "Trespass refused", None, None),
        Event::KernelRefused { .. } => {
            ("violation.kernel", "The kernel refused a call", None, None)
        }
        _ => return None,
    };
    let alert = Alert::new(name, Topic::Violation, Severity::Error, format!("violation/{session}"));
    Some(Alert { title: title.into(), hash, rule: rule.cloned(), ..alert })
}

fn risk(event: &Event, session: &str) -> Option<Alert> {
    let (name, trouble, severity, how, closes) = match *event {
        Event::LevelChanged { from, to: Level::Critical, .. } if from < Level::Critical => {
            ("risk.raised", "risk", Severity::Critical, "is at critical risk", false)
        }
        Event::LevelChanged { from, to: Level::High, .. } if from < Level::High => {
            ("risk.raised", "risk", Severity::Error, "is at high risk", false)
        }
        Event::LevelChanged { from, to, .. } if from >= Level::High && to < Level::High => {
            ("risk.lowered", "risk", Severity::Error, "is no longer at high risk", true)
        }
        Event::Frozen { observed: false, .. } => {
            ("risk.frozen", "frozen", Severity::Critical, "is frozen", false)
        }
        Event::Resumed { .. } => {
            ("risk.resumed", "frozen", Severity::Critical, "was resumed", true)
        }
        _ => return None,
    };
    let alert = Alert::new(name, Topic::Risk, severity, format!("{trouble}/{session}"));
    Some(Alert { title: format!("Session {session} {how}"), closes, ..alert })
}
