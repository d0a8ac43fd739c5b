//! A record in plain words, and as a journal entry.

use vaultsudo_common::Digest;
use vaultsudo_common::approver::Evidence;
use vaultsudo_common::demand::listed;
use vaultsudo_common::record::{Checkpoint, Event};
use vaultsudo_common::request::{Approver, Channel, Decision, Proof};
use vaultsudo_common::text::{command_line, printable};
use vaultsudo_common::warden::Outcome;

use crate::Record;

/// How many digits of a hash or a signature a sentence shows.
const SHORT: usize = 12;
/// Priorities, as syslog numbers them.
const WARNING: u8 = 4;
const NOTICE: u8 = 5;
const INFO: u8 = 6;

impl Record {
    /// What happened, as one line that is safe to print and never cut short.
    pub fn summary(&self) -> String {
        let session = self.entry.session.as_deref().unwrap_or("?");
        printable(&match &self.entry.event {
            Event::DaemonStarted { version } => format!("daemon started, version {version}"),
            Event::PolicyLoaded { policy, rules, release } => {
                let signed = String::from_iter(release.iter().map(|it| format!(", {it}")));
                format!("policy {:.SHORT$} loaded, with {rules} rules{signed}", policy.to_string())
            }
            Event::PolicyRejected { cause } => format!("policy rejected: {cause}"),
            Event::PolicySaved { saving, .. } => {
                let by = if saving.by_token { "on the page" } else { "in a terminal" };
                format!("policy saved {by}: {saving}")
            }
            Event::SessionStarted { session, .. } => {
                let command = command_line(&session.command);
                let mode = match session.rights.as_ref().zip(session.parent.as_ref()) {
                    Some((rights, parent)) => format!(", {} for {parent}", rights.describe()),
                    None if session.observe => ", only observing".into(),
                    None => String::new(),
                };
                format!("session {} started for uid {}{mode}: {command}", session.id, session.uid)
            }
            Event::Exited { exit } => format!("the command of session {session} {exit}"),
            Event::SessionEnded { killed_by: None } => format!("session {session} ended"),
            Event::SessionEnded { killed_by: Some(uid) } => {
                format!("session {session} killed by uid {uid}")
            }
            Event::Asked { request, summary, question, .. } => {
                format!("request {request} asked under rule {}: {summary}", question.rule.name)
            }
            Event::Decided { request, summary, decision, .. } => {
                format!("request {request} {}: {summary}", decided(decision))
            }
            Event::Finished { request, summary, outcome, .. } => {
                format!("request {request} {}: {summary}", finished(outcome))
            }
            Event::HoldExpired { request, summary, .. } => {
                format!("request {request} outlasted a call's hold, and stays open: {summary}")
            }
            Event::Endorsed { request, by, reach, evidence, .. } => {
                let with = match evidence {
                    Evidence::Webauthn { key, origin, .. } => format!("{key} at {origin}"),
                    Evidence::Ciba { issuer, subject, .. } => format!("as {subject} at {issuer}"),
                };
                format!("request {request} signed by {by} {with}: {reach}")
            }
            Event::AssertionRefused { approver, request, cause, omitted } => {
                let key = approver.as_ref().map_or("an unknown".into(), |it| format!("{it}'s"));
                let of =
                    request.as_ref().map(|id| format!(" for request {id}")).unwrap_or_default();
                let more = match omitted {
                    0 => String::new(),
                    _ => format!(", as were {omitted} more with no record"),
                };
                format!("an assertion{of} that names {key} key was refused{more}: {cause}")
            }
            Event::Ciba { request, push, .. } => format!("request {request} by CIBA: {push}"),
            Event::Approver { approver, change } => format!("approver {approver} {change}"),
            Event::Granted { grant } => {
                format!("grant {} made by {}: {}", grant.id, approver(&grant.by), grant.summary())
            }
            Event::GrantUsed { grant, summary, .. } => format!("grant {grant} used: {summary}"),
            Event::Activity(activity) => {
                format!("session {session} was allowed {}", activity.summary())
            }
            Event::VisitStarted { session, .. } => {
                format!("visit {} started for uid {}, outside any session", session.id, session.uid)
            }
            Event::ToolCall { call, risk, rule, approved_at } => {
                let how =
                    if approved_at.is_some() { "approved earlier under" } else { "allowed by" };
                format!("tool {} ({} risk) {how} rule {rule}", call.name, risk.as_str())
            }
            Event::ToolResult { report } => {
                let flags: String =
                    report.flags.iter().map(|flag| format!(", with {flag}")).collect();
                let how = if report.failed { "failed" } else { "answered" };
                format!("tool {} {how}{flags}", report.name)
            }
            Event::ToolTally { count } => {
                format!("session {session} had {count} more tool calls and results")
            }
            Event::ScopeSet { scope, by } => {
                let name = scope.as_ref().map_or("(none)", |scope| &scope.name);
                format!("session {session} given the scope {name} by uid {by}")
            }
            Event::GrantTally { grant, uses } => format!("grant {grant} used {uses} more times"),
            Event::Revoked { grant, summary, by: Some(uid) } => {
                format!("grant {grant} revoked by uid {uid}: {summary}")
            }
            Event::Revoked { grant, summary, by: None } => {
                format!("grant {grant} ended, as it has no file: {summary}")
            }
            Event::Never { summary, question, .. } => {
                format!("never allowed by rule {}: {summary}", question.rule.name)
            }
            Event::Withdrawn { grant, summary } => {
                format!("grant {grant} revoked for session {session} by the kill switch: {summary}")
            }
            Event::Signal(it) => {
                let (signal, summary) = (it.signal.as_str(), &it.summary);
                format!("signal {signal} in session {session}, score {:.2}: {summary}", it.score)
            }
            Event::LevelChanged { from, to, score, .. } => {
                let (from, to) = (from.as_str(), to.as_str());
                format!("session {session} went from {from} to {to}, score {score:.2}")
            }
            Event::ScoreReset { from, by } => {
                let how = by.map_or("after its Critical turns".into(), |it| format!("by uid {it}"));
                format!("score {from:.2} of session {session} reset {how}")
            }
            Event::ScoreInherited { parent, score } => {
                format!("session {session} inherited the score {score:.2} from session {parent}")
            }
            Event::Frozen { violations, summary, observed } => {
                let how = if *observed { "would have been frozen" } else { "frozen" };
                format!("session {session} {how} after {violations} violation(s): {summary}")
            }
            Event::Resumed { by } => format!("session {session} resumed by uid {by}"),
            Event::Trespass { summary } => format!("trespass refused: {summary}"),
            Event::KernelRefused { summary } => format!("the kernel refused: {summary}"),
            Event::KernelLost { total } => {
                format!("{total} of the kernel's refusals in session {session} have no record")
            }
            Event::SecretAdded { name, to } => {
                format!("secret {name} added, for {}", to.join("; "))
            }
            Event::Undo { of, deed } => format!("session {of}: {deed}"),
            Event::SecretRemoved { name } => format!("secret {name} removed"),
            Event::RecordsLost { count, since } => {
                let whose = self.entry.session.as_ref().map(|id| format!(" of session {id}"));
                format!(
                    "{count} record(s){} could not be written since {since}",
                    whose.unwrap_or_default()
                )
            }
            Event::KeyRotated { key } => format!("signing key changed to {key}"),
            Event::Pruned { first, by, .. } => {
                format!("records before {first} pruned by uid {by}")
            }
            Event::Checkpoint(Checkpoint { counter, rolled_back, .. }) => {
                let after = if *rolled_back { ", after a rollback" } else { "" };
                format!("checkpoint {counter} of the TPM's counter{after}")
            }
            Event::Recovered(recovery) => recovery.to_string(),
        })
    }

    /// The event's stored `type`.
    pub fn kind(&self) -> &'static str {
        kind(&self.entry.event).0
    }

    /// How a decision or an approved call ended, in a word.
    pub fn outcome(&self) -> Option<&'static str> {
        outcome(&self.entry.event)
    }

    /// Whether the journal has it as a warning.
    pub fn is_warning(&self) -> bool {
        kind(&self.entry.event).1 <= WARNING
    }

    /// Every value is safe to print. A field that does not apply is left out.
    pub fn journal_fields(&self) -> Vec<(&'static str, String)> {
        let Self { seq, entry, prev, hash, signature, .. } = self;
        let (event, hash) = (&entry.event, hash.to_string());
        let (kind, priority) = kind(event);
        // Our own words come first, where the agent's cannot pass for them.
        let signed = signature.as_ref().map_or(String::new(), |sig| format!(" sig {sig:.SHORT$}"));
        let message = format!("record {seq} [hash {hash:.SHORT$}{signed}] {}", self.summary());
        let fields = [
            ("MESSAGE", Some(message)),
            ("PRIORITY", Some(priority.to_string())),
            ("VAULTSUDO_SEQ", Some(seq.to_string())),
            ("VAULTSUDO_HASH", Some(hash)),
            ("VAULTSUDO_PREV", Some(prev.to_string())),
            ("VAULTSUDO_SIGNATURE", signature.clone()),
            ("VAULTSUDO_EVENT", Some(kind.into())),
            ("VAULTSUDO_SESSION", entry.session.as_deref().map(printable)),
            ("VAULTSUDO_UID", entry.uid.map(|uid| uid.to_string())),
            ("VAULTSUDO_REQUEST", request(event).map(printable)),
            ("VAULTSUDO_ACTION_HASH", action_hash(event).map(Digest::to_string)),
            ("VAULTSUDO_OUTCOME", outcome(event).map(Into::into)),
            ("VAULTSUDO_RULE", rule(event).map(printable)),
            ("VAULTSUDO_RECORD", Some(self.line())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn decided(decision: &Decision) -> String {
    match decision {
        Decision::Approved { by } => format!("approved by {}", approver(by)),
        Decision::Denied { by, note: None } => format!("denied by {}", approver(by)),
        Decision::Denied { by, note: Some(note) } => {
            format!("denied by {} with the note {note:?}", approver(by))
        }
        Decision::Observed => "observed, and approved by nobody".into(),
        Decision::Expired => "expired".into(),
        Decision::Cancelled => "cancelled".into(),
        Decision::Never { rule } => format!("never allowed by rule {}", rule.name),
        Decision::Unavailable { cause } => format!("could not be decided ({cause})"),
    }
}

/// Who answered, by which way, and with what proof.
pub fn approver(Approver { uid, via, proof }: &Approver) -> String {
    let via = match via {
        Channel::Prompt => "prompt",
        Channel::Socket => "socket",
        Channel::Dbus => "D-Bus",
        Channel::Web => "page",
        Channel::Ciba => "CIBA",
    };
    let proof = match proof {
        Proof::Polkit => "polkit",
        Proof::Administrator => "polkit, as an administrator",
        Proof::PeerCredentials => "peer credentials",
        Proof::Endorsed(all) => return listed(all),
        Proof::SignIn(name) => return format!("{name} ({via})"),
    };
    format!("uid {uid} ({via}, {proof})")
}

fn finished(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Done => "done".into(),
        Outcome::Started { session } => format!("started in session {session}"),
        Outcome::Failed { error } => format!("failed ({error})"),
        Outcome::Changed => "not performed, as its target had changed".into(),
        Outcome::Unused => "not performed, as its approval went unused".into(),
    }
}

/// The event's stored `type`, and its priority.
pub(crate) fn kind(event: &Event) -> (&'static str, u8) {
    match event {
        Event::DaemonStarted { .. } => ("daemon_started", INFO),
        Event::PolicyLoaded { .. } => ("policy_loaded", INFO),
        Event::PolicyRejected { .. } => ("policy_rejected", WARNING),
        Event::PolicySaved { .. } => ("policy_saved", NOTICE),
        Event::SessionStarted { .. } => ("session_started", INFO),
        Event::Exited { .. } => ("exited", INFO),
        Event::SessionEnded { .. } => ("session_ended", INFO),
        Event::Asked { .. } => ("asked", NOTICE),
        Event::Decided { .. } => ("decided", NOTICE),
        Event::Finished { outcome: Outcome::Changed, .. } => ("finished", WARNING),
        Event::Finished { .. } => ("finished", INFO),
        Event::HoldExpired { .. } => ("hold_expired", NOTICE),
        Event::Granted { .. } => ("granted", NOTICE),
        Event::Endorsed { .. } => ("endorsed", NOTICE),
        Event::Ciba { push, .. } => ("ciba", if push.stage.is_trouble() { WARNING } else { INFO }),
        Event::AssertionRefused { .. } => ("assertion_refused", WARNING),
        Event::Approver { .. } => ("approver", NOTICE),
        Event::GrantUsed { .. } => ("grant_used", INFO),
        Event::Activity(_) => ("activity", INFO),
        Event::VisitStarted { .. } => ("visit_started", INFO),
        Event::ToolCall { .. } => ("tool_call", INFO),
        Event::ToolResult { .. } => ("tool_result", INFO),
        Event::ToolTally { .. } => ("tool_tally", INFO),
        Event::ScopeSet { .. } => ("scope_set", NOTICE),
        Event::GrantTally { .. } => ("grant_tally", INFO),
        Event::Revoked { .. } => ("revoked", NOTICE),
        Event::Never { .. } => ("never", WARNING),
        Event::Withdrawn { .. } => ("withdrawn", NOTICE),
        Event::Signal(_) => ("signal", NOTICE),
        Event::LevelChanged { .. } => ("level_changed", WARNING),
        Event::ScoreReset { .. } => ("score_reset", NOTICE),
        Event::ScoreInherited { .. } => ("score_inherited", NOTICE),
        Event::Frozen { .. } => ("frozen", WARNING),
        Event::Resumed { .. } => ("resumed", NOTICE),
        Event::Trespass { .. } => ("trespass", WARNING),
        Event::KernelRefused { .. } => ("kernel_refused", WARNING),
        Event::KernelLost { .. } => ("kernel_lost", WARNING),
        Event::SecretAdded { .. } => ("secret_added", NOTICE),
        Event::Undo { .. } => ("undo", NOTICE),
        Event::SecretRemoved { .. } => ("secret_removed", NOTICE),
        Event::RecordsLost { .. } => ("records_lost", WARNING),
        Event::KeyRotated { .. } => ("key_rotated", NOTICE),
        Event::Pruned { .. } => ("pruned", NOTICE),
        Event::Checkpoint(_) => ("checkpoint", INFO),
        Event::Recovered(_) => ("recovered", WARNING),
    }
}

fn request(event: &Event) -> Option<&str> {
    match event {
        Event::Asked { request, .. }
        | Event::Decided { request, .. }
        | Event::HoldExpired { request, .. }
        | Event::Endorsed { request, .. }
        | Event::Ciba { request, .. }
        | Event::Finished { request, .. } => Some(request),
        Event::AssertionRefused { request, .. } => request.as_deref(),
        // A grant has the id of the request that it was made for.
        Event::Granted { grant } => Some(&grant.id),
        Event::GrantUsed { grant, .. }
        | Event::GrantTally { grant, .. }
        | Event::Withdrawn { grant, .. }
        | Event::Revoked { grant, .. } => Some(grant),
        _ => None,
    }
}

fn action_hash(event: &Event) -> Option<&Digest> {
    match event {
        Event::Asked { hash, .. }
        | Event::Decided { hash, .. }
        | Event::Finished { hash, .. }
        | Event::HoldExpired { hash, .. }
        | Event::Endorsed { hash, .. }
        | Event::Ciba { hash, .. }
        | Event::GrantUsed { hash, .. }
        | Event::Never { hash, .. } => Some(hash),
        _ => None,
    }
}

fn outcome(event: &Event) -> Option<&'static str> {
    Some(match event {
        Event::Decided { decision, .. } => decision.as_str(),
        Event::Finished { outcome, .. } => match outcome {
            Outcome::Done => "done",
            Outcome::Started { .. } => "started",
            Outcome::Failed { .. } => "failed",
            Outcome::Changed => "changed",
            Outcome::Unused => "unused",
        },
        Event::Never { .. } => "never",
        _ => return None,
    })
}

fn rule(event: &Event) -> Option<&str> {
    match event {
        Event::Asked { question, .. }
        | Event::Never { question, .. }
        | Event::GrantUsed { question, .. } => Some(&question.rule.name),
        Event::Decided { rule, .. } | Event::ToolCall { rule, .. } => Some(rule),
        _ => None,
    }
}
