//! What the chain records. `vaultsudo-audit` numbers, links and signs these.

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::activity::Activity;
use crate::approver::{Change, Evidence};
use crate::ciba::Push;
use crate::demand::Endorser;
use crate::grant::{Grant, Reach};
use crate::request::{Approver, Decision, Question};
use crate::sentinel::{Level, Milli, Signalled};
use crate::session::Session;
use crate::tool::{Call, Report, Risk, TaskScope, Via};
use crate::warden::Outcome;

/// Every `summary` is a sentence that is safe to print. docs/records.md describes each field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    DaemonStarted {
        version: String,
    },
    PolicyLoaded {
        policy: Digest,
        rules: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        release: Option<Release>,
    },
    PolicyRejected {
        cause: String,
    },
    /// The entry's user is about to save a policy file that they have reviewed.
    PolicySaved {
        saving: crate::saving::Saving,
        proof: crate::request::Proof,
    },
    SessionStarted {
        session: Session,
        /// Its client said that it is a drill of `vaultsudo doctor`.
        #[serde(default)]
        drill: bool,
        walls: Vec<String>,
        /// Each wall that it ran without, as `NAME: why`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        walls_off: Vec<String>,
        policy: Digest,
    },
    /// The command of this sibling session has ended.
    Exited {
        exit: crate::elevation::Exit,
    },
    SessionEnded {
        killed_by: Option<u32>,
    },
    Asked {
        request: String,
        hash: Digest,
        summary: String,
        question: Question,
        policy: Digest,
    },
    /// A call failed for want of an answer. Its request stays open.
    HoldExpired {
        request: String,
        hash: Digest,
        summary: String,
    },
    Decided {
        request: String,
        hash: Digest,
        summary: String,
        decision: Decision,
        rule: String,
        policy: Digest,
        /// The grant that answered, if it was made while this request was open.
        grant: Option<String>,
    },
    Finished {
        request: String,
        hash: Digest,
        summary: String,
        outcome: Outcome,
    },
    /// A registered approver said yes. The request may need others too.
    Endorsed {
        request: String,
        hash: Digest,
        by: Endorser,
        reach: Reach,
        evidence: Evidence,
    },
    /// An assertion to enrol, to sign in or to approve did not count.
    AssertionRefused {
        /// Whose key it names, which anyone can claim.
        approver: Option<String>,
        request: Option<String>,
        cause: String,
        /// How many like it had no record since the last.
        omitted: u64,
    },
    /// An approver was asked through the OpenID provider, or that came to nothing.
    Ciba {
        request: String,
        hash: Digest,
        push: Push,
    },
    Approver {
        approver: String,
        change: Change,
    },
    Granted {
        grant: Grant,
    },
    /// A grant answered a question.
    GrantUsed {
        grant: String,
        hash: Digest,
        summary: String,
        question: Question,
        policy: Digest,
        by: Approver,
    },
    /// Allowed work.
    Activity(Activity),
    /// A program outside any session began to check tool calls. `SessionEnded` ends it.
    VisitStarted {
        session: Session,
        policy: Digest,
    },
    /// A tool call that needed no question, or had been approved at an earlier stage.
    ToolCall {
        call: Box<Call>,
        risk: Risk,
        rule: String,
        approved_at: Option<Via>,
    },
    /// A tool failed, or its result was flagged.
    ToolResult {
        report: Report,
    },
    /// So many of those two came too fast for a record each.
    ToolTally {
        count: u64,
    },
    ScopeSet {
        scope: Option<TaskScope>,
        by: u32,
    },
    /// Uses that came too fast for a record each.
    GrantTally {
        grant: String,
        uses: u64,
    },
    /// With no `by`, the grant's file was removed or could not be written.
    Revoked {
        grant: String,
        summary: String,
        by: Option<u32>,
    },
    /// The kill switch took a grant from this entry's session. An `--always` one serves others still.
    Withdrawn {
        grant: String,
        summary: String,
    },
    Signal(Signalled),
    LevelChanged {
        from: Level,
        to: Level,
        score: Milli,
        turn: u64,
    },
    /// With no `by`, the Critical turns ran out.
    ScoreReset {
        from: Milli,
        by: Option<u32>,
    },
    ScoreInherited {
        parent: String,
        score: Milli,
    },
    /// The kill switch was thrown by what `summary` says. If `observed`, that had no effect.
    Frozen {
        violations: usize,
        summary: String,
        observed: bool,
    },
    Resumed {
        by: u32,
    },
    /// A `never` rule refused an action, so there was no request.
    Never {
        hash: Digest,
        summary: String,
        question: Question,
        policy: Digest,
    },
    /// A process inside a session tried something that only a person outside may do.
    Trespass {
        summary: String,
    },
    /// The LSM wall refused a call that had got past the supervisor, or that the supervisor made.
    KernelRefused {
        summary: String,
    },
    /// How many such refusals of the session have no record, from its start until now.
    KernelLost {
        total: u64,
    },
    /// `to` is where it may go, as `http` entries.
    SecretAdded {
        name: String,
        to: Vec<String>,
    },
    SecretRemoved {
        name: String,
    },
    /// The entry's user is about to do this with what was kept `of` a session.
    Undo {
        of: String,
        deed: crate::undo::Deed,
    },
    /// So many records of this entry's session and uid could not be written, the first at `since`.
    RecordsLost {
        count: u64,
        since: String,
    },
    /// This record has the old key's signature. Later ones have that of `key`, in hexadecimal.
    KeyRotated {
        key: String,
    },
    /// The records before `first` may be deleted. `rotations` keeps the lines of those among them
    /// that changed the key.
    Pruned {
        first: u64,
        by: u32,
        rotations: Vec<String>,
    },
    Checkpoint(Checkpoint),
    Recovered(Recovery),
}

/// Who signed the administrator's policy files, and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The name of the key's file.
    pub signer: String,
    /// As minisign writes a public key.
    pub key: String,
    /// By the signer's clock.
    pub time: String,
    /// Of the `SHA256SUMS` that was signed.
    pub list: Digest,
}

impl Event {
    /// Whether a person, a rule or the kernel said no to a call.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Decided { decision: Decision::Denied { .. } | Decision::Never { .. }, .. }
                | Self::Never { .. }
                | Self::Trespass { .. }
                | Self::KernelRefused { .. }
        )
    }

    /// Whether it settles a call that the rules did not simply allow.
    pub fn is_decision(&self) -> bool {
        self.is_refusal()
            || matches!(
                self,
                Self::Decided { .. }
                    | Self::GrantUsed { .. }
                    | Self::GrantTally { .. }
                    | Self::Finished { outcome: Outcome::Changed, .. }
            )
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "signed by {} at {}", self.signer, self.time)
    }
}

/// The TPM's counter is about to be raised to `counter`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub tpm: Digest,
    pub index: u32,
    pub counter: u64,
    /// Those that the signing key is sealed to.
    pub pcrs: Vec<u8>,
    /// Whether the daemon has ever found the TPM ahead of the chain.
    pub rolled_back: bool,
}

/// The chain before this one was set aside in `state/retired/FOLDER`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    pub reason: String,
    pub folder: String,
    pub old_key: Option<String>,
    /// Its last record's number and hash, if its signatures held.
    pub old_records: Option<u64>,
    pub old_head: Option<Digest>,
    /// Why it failed to verify, if it did.
    pub finding: Option<String>,
}

impl std::fmt::Display for Recovery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { reason, folder, .. } = self;
        write!(f, "this chain began by a recovery, which set the last aside as {folder}: {reason}")
    }
}

/// An event and whose it is. Both are absent for the daemon's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub session: Option<String>,
    pub uid: Option<u32>,
    pub event: Event,
}
