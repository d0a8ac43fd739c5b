//! The recorded actions, judged by the rules before a change and after it.

mod scenes;
mod tally;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use vaultsudo_audit::Record;
use vaultsudo_common::Action;
use vaultsudo_common::action::{Opening, Target};
use vaultsudo_common::activity::Activity;
use vaultsudo_common::record::Event;
use vaultsudo_common::request::Decision;
use vaultsudo_common::text::short_path;
use vaultsudo_policy::Policy;
use vaultsudo_redact::MARK;

use self::scenes::{Placed, Scene, Scenes};
use self::tally::Tally;
pub use self::tally::{Outcome, Shift, Shifts};
use crate::Daemon;
use crate::history::walk;
use crate::proposal::Proposal;

/// Read apart, so that a flood of allowed work does not crowd the questions out.
const QUESTIONS: [&str; 4] = ["asked", "decided", "never", "grant_used"];
const ALLOWED: [&str; 3] = ["activity", "tool_call", "tool_tally"];

#[derive(Debug, Serialize)]
pub struct Replay {
    /// How many actions were judged, and of how many sessions.
    pub actions: u64,
    pub sessions: usize,
    pub looser: Shifts,
    pub tighter: Shifts,
    /// Whether no bound cut it short.
    pub complete: bool,
    /// What it cannot show, in sentences.
    pub limits: Vec<String>,
}

/// What the replay saw only in part, or not at all.
#[derive(Default)]
struct Blind {
    counted: u64,
    lost: u64,
    partial: u64,
    unplaced: u64,
    foreign: bool,
}

#[derive(Default)]
struct Player {
    actions: u64,
    sessions: HashSet<String>,
    tally: Tally,
    blind: Blind,
    /// A denial is newer than its question, and so is met first.
    denied: HashSet<String>,
    /// Each session's batch that was met last. One that was sent again must not count twice.
    batches: HashMap<String, u64>,
}

/// One recorded action, or several equal ones.
struct Deed<'a> {
    action: &'a Action,
    summary: String,
    count: u64,
    is_denied: bool,
    /// It is known to have gone ahead unasked.
    was_allowed: bool,
    is_cut: bool,
}

pub(crate) fn replay(proposal: &Proposal, daemon: &dyn Daemon) -> Result<Replay> {
    let mut scenes = Scenes::read(proposal, daemon)?;
    let mut player = Player::default();
    let mut stops = Vec::new();
    for (kinds, what) in [(&QUESTIONS[..], "questions and refusals"), (&ALLOWED, "allowed work")] {
        let stop = walk(daemon, kinds, |records| player.page(&mut scenes, records))?;
        stops.extend(stop.map(|time| match time.get(..19) {
            Some(time) => format!("It read {what} back to {time}Z, and no further."),
            None => format!("It found no {what} in the part of the chain that it had time for."),
        }));
    }
    let Player { actions, sessions, tally, blind, .. } = player;
    let (looser, tighter) = tally.finish();
    let complete = stops.is_empty() && blind.unplaced == 0;
    let limits = [stops, blind.sentences()].concat();
    Ok(Replay { actions, sessions: sessions.len(), looser, tighter, complete, limits })
}

impl Player {
    fn page(&mut self, scenes: &mut Scenes, records: Vec<Record>) {
        let mut placed = Vec::new();
        for record in records {
            match (&record.entry.event, scenes.place(&record)) {
                (Event::Decided { request, decision: Decision::Denied { .. }, .. }, _) => {
                    self.denied.insert(request.clone());
                }
                (Event::Decided { .. }, _) | (_, Placed::Elsewhere) => {}
                (_, Placed::Unknown) => self.blind.unplaced += 1,
                (_, Placed::In(scene)) => placed.push((scene, record)),
            }
        }
        // So that each scene's rules are compiled at most once for a page.
        placed.sort_by_key(|(scene, _)| *scene);
        for (scene, record) in placed {
            match scenes.stage(scene) {
                Some(scene) => self.record(scene, &record),
                None => self.blind.unplaced += 1,
            }
        }
    }

    fn record(&mut self, scene: &Scene, record: &Record) {
        let session = record.entry.session.clone().unwrap_or_default();
        let home = scene.places.home.as_path();
        self.blind.foreign |= !scene.is_ours;
        match &record.entry.event {
            Event::Asked { request, question, .. } => {
                let is_denied = self.denied.remove(request);
                self.judge(scene, record, Deed { is_denied, ..Deed::new(&question.action, home) });
            }
            Event::Never { question, .. } | Event::GrantUsed { question, .. } => {
                self.judge(scene, record, Deed::new(&question.action, home));
            }
            Event::ToolCall { call, approved_at: None, .. } => {
                self.judge(scene, record, Deed::new(&Action::Tool { call: call.clone() }, home));
            }
            Event::ToolTally { count } => self.blind.lost = self.blind.lost.saturating_add(*count),
            Event::Activity(work)
                if self.batches.insert(session.clone(), work.batch) != Some(work.batch) =>
            {
                self.work(scene, record, work);
            }
            _ => {}
        }
        self.sessions.insert(session);
    }

    fn work(&mut self, scene: &Scene, record: &Record, work: &Activity) {
        let home = scene.places.home.as_path();
        let target = |path: &Path| Target { path: path.into(), folder: None, object: None };
        for run in &work.runs {
            let (program, argv) = (target(run.program.as_path()), run.argv.clone());
            let names = Vec::from_iter(argv.first().cloned());
            let action = Action::Run { program, names, argv, cwd: "/".into(), rider: None };
            let summary = format!("run {}", vaultsudo_common::text::command_line(&run.argv));
            let deed = Deed { summary, was_allowed: true, is_cut: run.cut, ..Deed::of(&action) };
            self.judge(scene, record, deed);
        }
        for it in &work.connects {
            self.judge(scene, record, Deed { count: it.count, ..Deed::new(&it.action, home) });
        }
        for changes in &work.changes {
            let count = changes.total();
            self.blind.counted = self.blind.counted.saturating_add(count);
            let Some(workspace) = &scene.places.workspace else { continue };
            // These two stand for the top itself, and for all folders beyond a batch's limit.
            let folder = match &changes.folder.0[..] {
                b"." | b"/" => workspace.as_path().into(),
                _ => workspace.as_path().join(changes.folder.as_path()),
            };
            let file = target(&folder);
            let summary = format!("change files in {}", short_path(&file.path, home));
            let action = Action::Write { file, how: Opening::Modify, mode: None };
            self.judge(scene, record, Deed { summary, count, ..Deed::of(&action) });
        }
        let lost = [work.lost.runs, work.lost.connects, work.lost.changes];
        self.blind.lost = lost.into_iter().fold(self.blind.lost, u64::saturating_add);
    }

    fn judge(&mut self, scene: &Scene, record: &Record, deed: Deed) {
        let Deed { action, summary, count, is_denied, was_allowed, is_cut } = deed;
        let outcome = |policy: &Policy| {
            // A push that went ahead was judged on the wire, where the built-in guesses step aside.
            let ruling = match was_allowed {
                true => policy.judge_without_guesses(action),
                false => policy.judge(action),
            };
            Outcome::new(ruling, policy.demands(action))
        };
        let partial = is_cut || summary.contains(MARK);
        self.actions = self.actions.saturating_add(count);
        self.blind.partial = self.blind.partial.saturating_add(if partial { count } else { 0 });
        let (before, after) = (outcome(&scene.before), outcome(&scene.after));
        let (seq, time, denied) = (record.seq, record.time.clone(), is_denied.into());
        self.tally.add(Shift { summary, before, after, count, denied, partial, seq, time });
    }
}

impl<'a> Deed<'a> {
    fn new(action: &'a Action, home: &Path) -> Self {
        Self { summary: action.describe(home), ..Self::of(action) }
    }

    fn of(action: &'a Action) -> Self {
        let summary = String::new();
        Self { action, summary, count: 1, is_denied: false, was_allowed: false, is_cut: false }
    }
}

impl Blind {
    fn sentences(&self) -> Vec<String> {
        let numbered = [
            (
                self.counted,
                "change(s) in a workspace are only counted, by top folder. A rule on a path inside \
                 one does not show.",
            ),
            (
                self.partial,
                "action(s) are redacted or cut short. A rule on the missing text does not show.",
            ),
            (self.lost, "allowed action(s) are only counted, and were not judged."),
            (
                self.unplaced,
                "record(s) were not judged: their session ran an elevated command, or is beyond \
                 the replay's bounds.",
            ),
        ];
        let numbered = numbered.into_iter().filter(|(count, _)| *count > 0);
        let foreign =
            "Other users' sessions were judged without their own and their projects' rules.";
        let always = [
            "Reads, allowed HTTP requests and SQL statements, allowed changes outside the \
             workspace and quiet refusals are not recorded.",
            "It shows what the rules say. A grant, or a guard's look at the content, may spare a \
             question.",
        ];
        let fixed = self.foreign.then_some(foreign).into_iter().chain(always).map(String::from);
        numbered.map(|(count, text)| format!("{count} {text}")).chain(fixed).collect()
    }
}
