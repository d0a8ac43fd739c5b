//! What is said about tools: by a gateway in a [`Task::Tool`](crate::warden::Task::Tool), and by
//! anyone after a [`Command::Tools`](crate::client::Command::Tools).

use serde::{Deserialize, Serialize};

use super::{Call, Category, Flag, Listing, Name, Risk, TaskScope};
use crate::request::Decision;
use crate::rule::Citation;
use crate::{Action, Bytes, Verdict};

/// One at a time. Hanging up, or sending the next before the answer, cancels a request.
/// `patience_ms` ends a hold sooner than the session's timeout does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Order {
    /// Answered by a [`Judgement`], after any hold.
    Call { call: Box<Call>, patience_ms: Option<u64> },
    /// Answered by a [`Judgement`]. Nobody is asked, and nothing is recorded.
    DryRun(Box<Call>),
    /// Answered by a [`Judgement`]. It asks only if a definition has changed or is flagged.
    Register { listing: Listing, patience_ms: Option<u64> },
    /// Not answered.
    Report(Report),
}

/// What came of a call that ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub name: Name,
    pub failed: bool,
    /// The size of its result, and what was found there.
    pub bytes: u32,
    pub flags: Vec<Flag>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    /// What the rules and the scope say. [`Self::may_run`] says what to do.
    pub verdict: Verdict,
    pub rule: Citation,
    /// Absent if the rules allow it, and for a dry run that would ask.
    pub decision: Option<Decision>,
    /// For the agent: why not, and what to do next. Safe to print, and empty if it may run.
    pub message: String,
    /// Of a call.
    pub class: Option<(Category, Risk)>,
    /// Of a listing: the positions of the tools that the scope leaves out.
    pub hidden: Vec<usize>,
}

impl Judgement {
    /// `wish` says the action in words.
    pub fn new(
        action: &Action,
        wish: impl Fn() -> String,
        verdict: Verdict,
        rule: Citation,
        decision: Option<Decision>,
    ) -> Self {
        let message = match &decision {
            Some(decision) if !decision.lets_through() => decision.explain(&wish()),
            None if verdict == Verdict::Ask => format!("would ask to {} (rule {rule})", wish()),
            _ => String::new(),
        };
        let (verdict, rule) = match &decision {
            Some(Decision::Never { rule }) => (Verdict::Never, rule.clone()),
            _ => (verdict, rule),
        };
        let class = if let Action::Tool { call } = action {
            Some((call.category(), call.risk()))
        } else {
            None
        };
        Self { verdict, rule, decision, message, class, hidden: Vec::new() }
    }

    pub fn may_run(&self) -> bool {
        self.decision.as_ref().map_or(self.verdict == Verdict::Allow, Decision::lets_through)
    }
}

/// Stands in for a session, for a caller that is in none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outside {
    pub home: Bytes,
    pub workspace: Option<Bytes>,
    pub scope: Option<String>,
}

/// What the classifier must know of a call's surroundings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    pub home: Bytes,
    /// Where a relative path starts.
    pub folder: Bytes,
    pub in_session: bool,
}

/// As `vaultsudo scope --json` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScopeInUse {
    pub session: String,
    pub scope: TaskScope,
}
