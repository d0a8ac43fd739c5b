//! What is kept of the records: sums by name, in bounded memory. A name may be lost, but no count.

use std::collections::{BTreeMap, HashMap};

use vaultsudo_audit::{Record, describe_approver};
use vaultsudo_common::grant::Grant;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::Approver;
use vaultsudo_common::sentinel::{Level, Milli};
use vaultsudo_common::spending::Spent;
use vaultsudo_common::text::command_line;

use crate::Counts;
use crate::decision::{Decision, Outcome};
use crate::document::{NAME_BYTES, cut};
use crate::pdf::CELL_BYTES;

/// How many names one table tells apart.
pub const NAMES: usize = 1000;
/// Stands for the names beyond those.
pub const OTHERS: &str = "*";
/// Over the daemon's limit on running sessions.
const RUNNING: usize = 4096;

#[derive(Default)]
pub struct Sums {
    pub records: u64,
    /// Those of the first record and the last.
    pub times: Option<(String, String)>,
    /// The first record to say that others are missing.
    pub first_loss: Option<u64>,
    pub outcomes: BTreeMap<Outcome, u64>,
    pub grants_made: u64,
    pub approvers: Tally<Answers>,
    pub grants: Tally<GrantSums>,
    /// By rule, which may be none.
    pub violations: Tally<BTreeMap<Outcome, u64>>,
    /// How many of each, and their weights together.
    pub signals: BTreeMap<&'static str, (u64, Milli)>,
    pub models: Tally<Counts>,
    pub sessions: Tally<SessionSums>,
    running: HashMap<String, Running>,
}

/// Rows in the order in which their names first came.
#[derive(Default)]
pub struct Tally<T> {
    pub rows: Vec<(String, T)>,
    places: HashMap<String, usize>,
}

#[derive(Default)]
pub struct Answers {
    pub approved: u64,
    pub denied: u64,
    pub grants: u64,
}

#[derive(Default)]
pub struct GrantSums {
    /// These three are empty for one that was made before the report begins.
    pub made: String,
    pub allows: String,
    pub by: String,
    pub uses: u64,
    pub ended: &'static str,
}

#[derive(Default)]
pub struct SessionSums {
    pub started: String,
    pub command: String,
    pub uid: Option<u32>,
    pub decisions: u64,
    pub work: Counts,
    pub peak: Milli,
    pub level: Level,
    pub signals: u64,
    pub freezes: u64,
}

#[derive(Default)]
struct Running {
    started: String,
    command: String,
    /// The latest of its batches of work.
    batch: u64,
    seen: u64,
}

impl<T: Default> Tally<T> {
    fn row(&mut self, name: &str) -> &mut T {
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            let name = cut(name, NAME_BYTES);
            let fits = self.rows.len() < NAMES || self.places.contains_key(&name);
            *self.places.entry(if fits { name } else { OTHERS.into() }).or_insert_with_key(|name| {
                self.rows.push((name.clone(), T::default()));
                self.rows.len() - 1
            })
        });
        &mut self.rows[place].1
    }

    /// For what describes one name, and so has no place in the row for [`OTHERS`].
    fn own_row(&mut self, name: &str) -> Option<&mut T> {
        self.row(name);
        self.places.get(name).map(|place| &mut self.rows[*place].1)
    }
}

impl Sums {
    /// Keeps track of sessions, also outside the period. False for a batch of work that was sent
    /// again, which must not count twice.
    pub fn follow(&mut self, record: &Record) -> bool {
        let Some(id) = &record.entry.session else { return true };
        match &record.entry.event {
            Event::SessionStarted { session, .. } | Event::VisitStarted { session, .. } => {
                let running = self.running(id, record.seq);
                running.started = record.time.clone();
                running.command = cut(&command_line(&session.command), NAME_BYTES);
                true
            }
            Event::Activity(work) => {
                std::mem::replace(&mut self.running(id, record.seq).batch, work.batch) != work.batch
            }
            _ => true,
        }
    }

    fn running(&mut self, id: &str, seq: u64) -> &mut Running {
        if self.running.len() >= RUNNING {
            let mut ages = Vec::from_iter(self.running.values().map(|it| it.seen));
            let idle = *ages.select_nth_unstable(RUNNING / 4).1;
            self.running.retain(|_, it| it.seen > idle);
        }
        let running = self.running.entry(id.into()).or_default();
        running.seen = seq;
        running
    }

    pub fn add(&mut self, record: &Record, decision: Option<&Decision>) {
        self.records += 1;
        let times = self.times.get_or_insert_with(|| (record.time.clone(), String::new()));
        times.1.clone_from(&record.time);
        if let Some(id) = &record.entry.session {
            self.add_to_session(id, record, decision.map_or(0, |it| it.count));
        }
        if let Some(decision) = decision {
            self.add_decision(decision);
        }
        match &record.entry.event {
            Event::Granted { grant } => self.add_grant(grant, &record.time),
            Event::Revoked { grant, .. } => self.end_grant(grant, "revoked"),
            Event::Withdrawn { grant, .. } => self.end_grant(grant, "withdrawn"),
            Event::Signal(it) => {
                let (count, weight) = self.signals.entry(it.signal.as_str()).or_default();
                (*count, weight.0) = (*count + 1, weight.0.saturating_add(it.weight.0));
            }
            Event::Activity(work) => work.models.0.iter().for_each(|spent| self.add_spent(spent)),
            Event::RecordsLost { .. } | Event::KernelLost { .. } => {
                self.first_loss.get_or_insert(record.seq);
            }
            _ => {}
        }
    }

    fn add_to_session(&mut self, id: &str, record: &Record, decisions: u64) {
        if let Some(session) = self.sessions.own_row(id).filter(|it| it.started.is_empty()) {
            session.uid = record.entry.uid;
            if let Some(Running { started, command, .. }) = self.running.get(id) {
                (session.started, session.command) = (started.clone(), command.clone());
            }
        }
        let session = self.sessions.row(id);
        session.decisions = session.decisions.saturating_add(decisions);
        session.work = session.work.plus(Counts::of(&record.entry.event));
        match &record.entry.event {
            Event::Signal(signalled) => {
                session.signals += 1;
                session.peak = session.peak.max(signalled.score);
            }
            Event::ScoreInherited { score, .. } => session.peak = session.peak.max(*score),
            Event::LevelChanged { from, to, score, .. } => {
                session.peak = session.peak.max(*score);
                session.level = session.level.max(*from).max(*to);
            }
            Event::Frozen { observed: false, .. } => session.freezes += 1,
            _ => {}
        }
    }

    fn add_decision(&mut self, &Decision { outcome, count, rule, by, request, .. }: &Decision) {
        let add = |sum: &mut u64| *sum = sum.saturating_add(count);
        add(self.outcomes.entry(outcome).or_default());
        match (outcome, by) {
            (Outcome::Approved, Some(by)) => self.credit(by, |it| &mut it.approved),
            (Outcome::Denied, Some(by)) => self.credit(by, |it| &mut it.denied),
            (Outcome::ByGrant, _) => add(&mut self.grants.row(request).uses),
            _ if outcome.is_violation() => {
                add(self.violations.row(rule).entry(outcome).or_default())
            }
            _ => {}
        }
    }

    /// Each who signed is credited with the answer.
    fn credit(&mut self, by: &Approver, count: fn(&mut Answers) -> &mut u64) {
        let signers = by.endorsers().iter().map(ToString::to_string);
        for name in signers.chain(by.endorsers().is_empty().then(|| describe_approver(by))) {
            *count(self.approvers.row(&name)) += 1;
        }
    }

    fn add_grant(&mut self, grant: &Grant, time: &str) {
        self.grants_made += 1;
        self.credit(&grant.by, |it| &mut it.grants);
        if let Some(row) = self.grants.own_row(&grant.id) {
            row.made = time.into();
            row.allows = cut(&grant.summary(), CELL_BYTES);
            row.by = cut(&describe_approver(&grant.by), CELL_BYTES);
        }
    }

    fn end_grant(&mut self, id: &str, how: &'static str) {
        if let Some(row) = self.grants.own_row(id) {
            row.ended = how;
        }
    }

    fn add_spent(&mut self, spent: &Spent) {
        let row = self.models.row(&spent.model);
        *row = row.plus(Counts::of_spent(spent));
    }

    pub fn decisions(&self) -> u64 {
        self.outcomes.values().copied().fold(0, u64::saturating_add)
    }
}
