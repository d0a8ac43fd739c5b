//! Which records are decisions, and the row that lists each.

use vaultsudo_audit::{Record, describe_approver};
use vaultsudo_common::Digest;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{self, Approver};
use vaultsudo_common::warden;

use crate::document::{Cell, Place, Table, Tone, cut};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Approved,
    ByGrant,
    Observed,
    Denied,
    Never,
    Changed,
    Trespass,
    KernelRefused,
    Expired,
    Cancelled,
    Unavailable,
}

pub struct Decision<'a> {
    pub outcome: Outcome,
    /// Above 1 for a tally of a grant's uses.
    pub count: u64,
    pub rule: &'a str,
    pub by: Option<&'a Approver>,
    /// A grant has the id of the request that it was made for.
    pub request: &'a str,
    action: &'a str,
    hash: Option<&'a Digest>,
    note: &'a str,
}

const COLUMNS: &[(&str, Place)] = &[
    ("Record", Place::Left(44.0)),
    ("Time", Place::Left(84.0)),
    ("Outcome", Place::Left(72.0)),
    ("Action", Place::Wide),
    ("Session", Place::Beneath),
    ("Rule", Place::Beneath),
    ("Request", Place::Beneath),
    ("By", Place::Beneath),
    ("Note", Place::Beneath),
    ("Uid", Place::Nowhere),
    ("Count", Place::Nowhere),
    ("Action hash", Place::Nowhere),
];

pub fn table() -> Table {
    Table { title: "Decisions", columns: COLUMNS, rows: Vec::new(), note: None }
}

impl Outcome {
    pub fn word(self) -> (&'static str, Tone) {
        match self {
            Self::Approved => ("approved", Tone::Good),
            Self::ByGrant => ("by_grant", Tone::Calm),
            Self::Observed => ("observed", Tone::Wait),
            Self::Denied => ("denied", Tone::Wait),
            Self::Never => ("never", Tone::Bad),
            Self::Changed => ("changed", Tone::Bad),
            Self::Trespass => ("trespass", Tone::Bad),
            Self::KernelRefused => ("kernel_refused", Tone::Bad),
            Self::Expired => ("expired", Tone::Plain),
            Self::Cancelled => ("cancelled", Tone::Plain),
            Self::Unavailable => ("unavailable", Tone::Plain),
        }
    }

    pub fn cell(self) -> Cell {
        let (word, tone) = self.word();
        Cell::Word(word, tone)
    }

    pub fn is_violation(self) -> bool {
        self.word().1 == Tone::Bad
    }
}

impl<'a> Decision<'a> {
    pub fn of(event: &'a Event) -> Option<Self> {
        let new = |outcome, action, hash| Self {
            outcome,
            count: 1,
            rule: "",
            by: None,
            request: "",
            action,
            hash,
            note: "",
        };
        Some(match event {
            _ if !event.is_decision() => return None,
            Event::Decided { request, hash, summary, decision, rule, grant, .. } => {
                use request::Decision::*;
                let (outcome, by, rule, note) = match decision {
                    // The `grant_used` that follows stands for it.
                    Approved { .. } if grant.is_some() => return None,
                    Approved { by } => (Outcome::Approved, Some(by), rule, None),
                    Denied { by, note } => (Outcome::Denied, Some(by), rule, note.as_ref()),
                    Observed => (Outcome::Observed, None, rule, None),
                    Expired => (Outcome::Expired, None, rule, None),
                    Cancelled => (Outcome::Cancelled, None, rule, None),
                    Never { rule } => (Outcome::Never, None, &rule.name, None),
                    Unavailable { cause } => (Outcome::Unavailable, None, rule, Some(cause)),
                };
                let note = note.map_or("", String::as_str);
                Self { rule, by, request, note, ..new(outcome, summary.as_str(), Some(hash)) }
            }
            Event::GrantUsed { grant, hash, summary, question, by, .. } => Self {
                rule: &question.rule.name,
                by: Some(by),
                request: grant,
                ..new(Outcome::ByGrant, summary, Some(hash))
            },
            Event::GrantTally { grant, uses } => {
                let action = "uses of a grant that came too fast for a record each";
                Self { count: *uses, request: grant, ..new(Outcome::ByGrant, action, None) }
            }
            Event::Never { hash, summary, question, .. } => {
                Self { rule: &question.rule.name, ..new(Outcome::Never, summary, Some(hash)) }
            }
            Event::Finished { request, hash, summary, outcome: warden::Outcome::Changed } => {
                let note = "not done, as it was no longer what had been approved";
                Self { request, note, ..new(Outcome::Changed, summary, Some(hash)) }
            }
            Event::Trespass { summary } => new(Outcome::Trespass, summary, None),
            Event::KernelRefused { summary } => new(Outcome::KernelRefused, summary, None),
            _ => return None,
        })
    }

    /// In the order of [`COLUMNS`]. A longer text than `bytes` is cut.
    pub fn row(&self, record: &Record, bytes: usize) -> Vec<Cell> {
        let action = match self.count {
            1 => cut(self.action, bytes),
            count => format!("{count} {}", self.action),
        };
        vec![
            Cell::Number(record.seq),
            Cell::Time(record.time.clone()),
            self.outcome.cell(),
            Cell::Quoted(action),
            Cell::text(record.entry.session.as_deref().unwrap_or_default()),
            Cell::text(self.rule),
            Cell::text(self.request),
            Cell::Text(cut(&self.by.map(describe_approver).unwrap_or_default(), bytes)),
            Cell::Text(cut(self.note, bytes)),
            record.entry.uid.map_or_else(Cell::blank, |uid| Cell::Number(uid.into())),
            Cell::Count(self.count),
            Cell::Text(self.hash.map(Digest::to_string).unwrap_or_default()),
        ]
    }
}
