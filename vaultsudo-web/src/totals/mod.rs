//! The last eight days in totals. They are read from the chain in the background, and kept current.

pub mod baseline;
pub mod book;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use vaultsudo_audit::Record;
use vaultsudo_common::client::{Command, Search};
use vaultsudo_common::record::Event;
use vaultsudo_common::spending::NAME_BYTES;
pub use vaultsudo_report::Counts;

use self::book::{Book, HOURS, OTHERS};
use crate::Shared;
use crate::answer::Failure;
use crate::api::sessions::{agent, start, started};
use crate::records::RECONNECT;

const HOUR: u64 = 3600;
/// Over the daemon's limit on running sessions.
const KNOWN: usize = 4096;

#[derive(Default)]
pub struct Totals {
    pub agents: Book<32>,
    pub sessions: Book<256>,
    /// The empty name has the replies that called no tool.
    pub tools: Book<128>,
    known: HashMap<String, Known>,
    /// The last record that was counted, and the last that there was when counting began.
    seen: u64,
    goal: Option<u64>,
}

struct Known {
    agent: String,
    /// The latest of its batches of work. One that was sent again must not count twice.
    batch: u64,
    seen: u64,
}

pub fn hour(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() / HOUR)
}

impl Totals {
    pub fn is_complete(&self) -> bool {
        self.goal.is_some_and(|goal| self.seen >= goal)
    }

    pub fn agent_of(&self, session: &str) -> Option<&str> {
        self.known.get(session).map(|known| known.agent.as_str())
    }

    fn meet(&mut self, session: &str, mut agent: String) {
        if self.known.len() >= KNOWN {
            let mut ages: Vec<_> = self.known.values().map(|known| known.seen).collect();
            let idle = *ages.select_nth_unstable(KNOWN / 4).1;
            self.known.retain(|_, known| known.seen > idle);
        }
        agent.truncate(agent.floor_char_boundary(NAME_BYTES));
        self.known.insert(session.into(), Known { agent, batch: 0, seen: self.seen });
    }

    fn add(&mut self, session: &str, record: &Record, counts: Counts) {
        let Some(known) = self.known.get_mut(session) else { return };
        let hour = humantime::parse_rfc3339(&record.time).map_or(0, hour);
        known.seen = record.seq;
        if let Event::Activity(work) = &record.entry.event {
            if std::mem::replace(&mut known.batch, work.batch) == work.batch {
                return;
            }
            for spent in &work.models.0 {
                let tool = spent.tool.as_deref();
                let tool = tool.unwrap_or(if spent.model == OTHERS { OTHERS } else { "" });
                self.tools.add(tool, hour, Counts::of_spent(spent));
            }
        }
        self.agents.add(&known.agent, hour, counts);
        self.sessions.add(session, hour, counts);
    }
}

pub async fn keep(app: Shared) {
    loop {
        let Err(_) = follow(&app).await;
        tokio::time::sleep(RECONNECT).await;
    }
}

async fn follow(app: &Shared) -> Result<Infallible, Failure> {
    let totals = || app.totals.lock().unwrap();
    let goal = app.daemon.newest(Search::default()).await?.map_or(0, |record| record.seq);
    // A recovered chain counts from 1 again.
    if totals().seen > goal || totals().goal.is_none() {
        let start = (hour(SystemTime::now()) + 1).saturating_sub(HOURS) * HOUR;
        let until = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(start)).to_string();
        let older = app.daemon.newest(Search { until: Some(until), ..Search::default() }).await?;
        *totals() = Totals { seen: older.map_or(0, |record| record.seq), ..Totals::default() };
    }
    totals().goal = Some(goal);
    let seq = totals().seen;
    let call = app.daemon.call(&Command::AuditAfter { seq }).await?;
    loop {
        let record = call.record().await?;
        let counts = Counts::of(&record.entry.event);
        match (&record.entry.session, &record.entry.event) {
            (
                Some(id),
                Event::SessionStarted { session, .. } | Event::VisitStarted { session, .. },
            ) => totals().meet(id, agent(session)),
            (Some(id), _) if counts != Counts::default() => {
                // It began before these days did.
                if totals().agent_of(id).is_none() {
                    let session = start(app, id).await?.and_then(started);
                    totals().meet(id, session.as_ref().map_or(OTHERS.into(), agent));
                }
                totals().add(id, &record, counts);
            }
            _ => {}
        }
        totals().seen = record.seq;
    }
}
