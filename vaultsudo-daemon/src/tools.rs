//! The path of a tool call: `never`, the scope, the rules, an earlier answer, and then a question.
//! It arrives classified, so nothing here reads the agent's JSON.

mod catalog;
pub mod desk;
mod passes;
pub mod scopes;
mod tally;
pub mod visits;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Decision, Process, Question};
use vaultsudo_common::rule::Citation;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::tool::{Call, Judgement, Listing, Order, Report, Setting, Via};
use vaultsudo_common::warden::{Answer, Outcome};
use vaultsudo_common::{Action, Verdict, wire};
use vaultsudo_policy::Policy;
use vaultsudo_policy::sentinel::restriction;

use self::catalog::{Catalog, Page};
use self::passes::Passes;
pub use self::tally::flush;
use crate::daemon::Daemon;
use crate::door::Connection;
use crate::requests::{Case, shorten};
use crate::seats::Seat;
use crate::sentinel;
use crate::sessions::Live;
use crate::{deputy, gate};

/// How much of an allowed call's arguments its record holds.
const RECORDED_FIELDS: usize = 16;

/// What the daemon keeps of one session's tools.
#[derive(Default)]
pub struct State {
    pub scopes: Mutex<scopes::Scopes>,
    catalog: Mutex<Catalog>,
    passes: Mutex<Passes>,
    /// Allowed calls that came too fast for a record each.
    unlisted: Mutex<u64>,
    /// Only a visit has this.
    pub visitors: Option<Mutex<visits::Visitors>>,
}

/// Who sent an order.
pub struct Asker<'a> {
    pub daemon: &'a Arc<Daemon>,
    pub live: &'a Arc<Live>,
    pub socket: &'a Connection,
    pub seat: &'a Seat,
    pub processes: &'a [Process],
    /// Otherwise it may be the agent itself.
    pub is_warden: bool,
}

/// Answers the order, if it is one that has an answer.
pub async fn obey(asker: &Asker<'_>, order: Order) -> Result<()> {
    let edition = asker.daemon.rulebook.follow().borrow().clone();
    let policy = asker.live.policy(edition).await?;
    let until = |ms: Option<u64>| {
        let ms = ms?.min(asker.live.dossier.session.timeout_ms);
        Some(BootTime::after(Duration::from_millis(ms)))
    };
    let judgement = match order {
        Order::Call { call, patience_ms } => {
            decide(asker, &policy, call, until(patience_ms)).await?
        }
        Order::DryRun(call) => foresee(asker, &policy, call),
        Order::Register { listing, patience_ms } => {
            register(asker, listing, until(patience_ms)).await?
        }
        Order::Report(it) => {
            report(asker, it);
            return Ok(());
        }
    };
    Ok(wire::send_async(asker.socket, &judgement, &[]).await?)
}

async fn decide(
    asker: &Asker<'_>,
    policy: &Policy,
    mut call: Box<Call>,
    until: Option<BootTime>,
) -> Result<Judgement> {
    let Asker { live, .. } = *asker;
    let unapproved = prepare(asker, policy, &mut call);
    let earlier = live.tools.passes.lock().unwrap().take(&call);
    if earlier.is_none() {
        sentinel::tools::called(asker.daemon, live, policy, &call);
    }
    let (mut verdict, mut rule) = rule_on(asker, policy, &call);
    if verdict == Verdict::Never {
        return Ok(forbid(asker, call, rule).await);
    }
    let demands = policy.demands(&Action::Tool { call: call.clone() });
    let grounds = |rule: &Citation| (rule.clone(), demands.clone());
    let approved_at = earlier.as_ref().and_then(|pass| pass.approval_of(&call, &grounds(&rule)));
    if let Some(page) = unapproved.filter(|page| page.is_suspect || approved_at.is_none()) {
        let judgement = ask_about(asker, &page, until).await?;
        if !judgement.may_run() {
            return Ok(judgement);
        }
        prepare(asker, policy, &mut call);
        (verdict, rule) = rule_on(asker, policy, &call);
    }
    if verdict == Verdict::Allow || verdict == Verdict::Ask && approved_at.is_some() {
        live.tools.passes.lock().unwrap().pass_on(&call, earlier);
        return Ok(allow(asker, call, rule, approved_at.filter(|_| verdict == Verdict::Ask)));
    } else if verdict == Verdict::Never {
        return Ok(forbid(asker, call, rule).await);
    }

    let question = Question { diff: call.in_full(), ..question(asker, call.clone(), rule.clone()) };
    // The scope may have changed during the hold.
    let is_in_scope = || scopes::objection(asker.daemon, live, &call.name).is_none();
    let answer = ask(asker, question, until, is_in_scope).await?;
    if answer.decision.lets_through() {
        // A grant answers each stage by itself, until it is revoked.
        let is_once =
            matches!(answer.decision, Decision::Approved { .. }) && answer.lease.is_none();
        live.tools.passes.lock().unwrap().issue(&call, is_once.then_some(&grounds(&rule)));
    }
    Ok(judgement(asker, &Action::Tool { call }, verdict, rule, Some(answer.decision)))
}

/// Fills in what only the daemon knows. Returns the definitions that must be asked about first.
fn prepare(asker: &Asker, policy: &Policy, call: &mut Call) -> Option<Arc<Page>> {
    let Asker { daemon, live, .. } = *asker;
    let entry = live.tools.catalog.lock().unwrap().find(&call.name);
    let (first, current) = scopes::names(daemon, live);
    call.is_walled &= !live.is_visit() && call.name.server().is_empty();
    call.setting = Setting {
        scope_at_definition: entry.as_ref().map_or(first, |entry| entry.scope.clone()),
        scope_at_dispatch: current,
        ..Setting::default()
    };
    call.setting.category = policy.category_for(call);

    let entry = entry?;
    let is_approved = || entry.page.is_approved(daemon, live);
    if entry.page.is_suspect && !is_approved() {
        return Some(entry.page);
    }
    if entry.is_read_only && policy.judge_tool(call).verdict == Verdict::Ask {
        call.setting.is_read_only = true;
        let would_pass = policy.judge_tool(call).verdict == Verdict::Allow;
        call.setting.is_read_only = is_approved();
        // After a no, each call asks for itself.
        let is_open = would_pass && !call.setting.is_read_only && !entry.page.was_denied();
        return is_open.then_some(entry.page);
    }
    None
}

fn rule_on(asker: &Asker, policy: &Policy, call: &Call) -> (Verdict, Citation) {
    let ruling = policy.judge_tool(call);
    match scopes::objection(asker.daemon, asker.live, &call.name) {
        Some(scope) if ruling.verdict != Verdict::Never => (Verdict::Never, scope),
        _ if ruling.verdict != Verdict::Never && asker.live.sentinel.refusal().is_some() => {
            (Verdict::Never, restriction())
        }
        _ => (ruling.verdict, ruling.citation()),
    }
}

/// The one place where a call goes ahead with no question.
fn allow(
    asker: &Asker,
    mut call: Box<Call>,
    rule: Citation,
    approved_at: Option<Via>,
) -> Judgement {
    let (risk, class) = (call.risk(), Some((call.category(), call.risk())));
    call.omitted =
        call.omitted.saturating_add(call.fields.len().saturating_sub(RECORDED_FIELDS) as u32);
    call.fields.truncate(RECORDED_FIELDS);
    call.effects.clear();
    let event = Event::ToolCall { call, risk, rule: rule.name.clone(), approved_at };
    tally::record(asker.daemon, asker.live, event);
    let (decision, message, hidden) = Default::default();
    Judgement { verdict: Verdict::Allow, rule, decision, message, class, hidden }
}

async fn forbid(asker: &Asker<'_>, call: Box<Call>, rule: Citation) -> Judgement {
    let Asker { daemon, live, seat, .. } = *asker;
    let case = Case::new(live, question(asker, call, rule.clone()));
    let never = Some(Decision::Never { rule: rule.clone() });
    let judgement = judgement(asker, &case.question.action, Verdict::Never, rule, never);
    let turn = seat.turn().await;
    daemon.throttles.admit(live.dossier.session.uid, Some(live), case.weight).await;
    drop(turn);
    gate::record_never(daemon, live, case).await;
    judgement
}

fn foresee(asker: &Asker, policy: &Policy, mut call: Box<Call>) -> Judgement {
    let suspect = prepare(asker, policy, &mut call).filter(|page| page.is_suspect);
    let (verdict, rule) = rule_on(asker, policy, &call);
    let (verdict, question) = match suspect.filter(|_| verdict != Verdict::Never) {
        Some(page) => (Verdict::Ask, page.question(policy, asker.processes)),
        None => (verdict, question(asker, call, rule)),
    };
    let decision = match verdict {
        Verdict::Allow => None,
        Verdict::Ask => asker
            .daemon
            .grants
            .covering(asker.live, &question, policy)
            .map(|grant| Decision::Approved { by: grant.by }),
        Verdict::Never => Some(Decision::Never { rule: question.rule.clone() }),
    };
    judgement(asker, &question.action, verdict, question.rule.clone(), decision)
}

async fn register(
    asker: &Asker<'_>,
    listing: Listing,
    until: Option<BootTime>,
) -> Result<Judgement> {
    let Asker { daemon, live, .. } = *asker;
    let is_hidden =
        |at: &usize| scopes::objection(daemon, live, &listing.tools[*at].name).is_some();
    let hidden = (0..listing.tools.len()).filter(is_hidden).collect();
    let flags = listing.flags.clone();
    let page = catalog::enter(asker, listing)?;
    let judgement = if page.is_suspect && !page.is_approved(daemon, live) {
        sentinel::tools::listed(daemon, live, &flags);
        ask_about(asker, &page, until).await?
    } else {
        let policy = live.policy(daemon.rulebook.refresh()).await?;
        let Question { action, rule, .. } = page.question(&policy, &[]);
        judgement(asker, &action, Verdict::Allow, rule, None)
    };
    Ok(Judgement { hidden, ..judgement })
}

async fn ask_about(asker: &Asker<'_>, page: &Page, until: Option<BootTime>) -> Result<Judgement> {
    let policy = asker.live.policy(asker.daemon.rulebook.refresh()).await?;
    let question = page.question(&policy, asker.processes);
    let (action, rule) = (question.action.clone(), question.rule.clone());
    let answer = ask(asker, question, until, || true).await?;
    page.settle(&answer);
    Ok(judgement(asker, &action, Verdict::Ask, rule, Some(answer.decision)))
}

fn report(asker: &Asker, report: Report) {
    sentinel::tools::reported(asker.daemon, asker.live, &report);
    if report.failed || !report.flags.is_empty() {
        tally::record(asker.daemon, asker.live, Event::ToolResult { report });
    }
}

/// An outcome of `done` means only that the call was let go.
async fn ask(
    asker: &Asker<'_>,
    question: Question,
    until: Option<BootTime>,
    still_holds: impl Fn() -> bool,
) -> Result<Answer> {
    let Asker { daemon, live, socket, seat, .. } = *asker;
    let turn = seat.turn().await;
    let case = Case { until, ..Case::new(live, question) };
    let hear = |mut answer: Answer| {
        let outcome = match answer.decision.lets_through() {
            false => None,
            true if still_holds() => Some(Outcome::Done),
            true => {
                answer.decision = Decision::Cancelled;
                Some(Outcome::Unused)
            }
        };
        std::future::ready((outcome, answer))
    };
    let answer = deputy::stand_in(daemon, live, case, socket, turn, hear).await?;
    ensure!(live.is_running(), "the session has ended");
    Ok(answer)
}

fn question(asker: &Asker, call: Box<Call>, rule: Citation) -> Question {
    Question::new(Action::Tool { call }, rule, asker.processes.into())
}

fn judgement(
    asker: &Asker,
    action: &Action,
    verdict: Verdict,
    rule: Citation,
    decision: Option<Decision>,
) -> Judgement {
    let wish = || shorten(&action.describe(asker.live.dossier.session.home.as_path()));
    Judgement::new(action, wish, verdict, rule, decision)
}
