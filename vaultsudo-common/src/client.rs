//! Messages on the daemon's public socket. A connection carries one [`Command`].

use serde::{Deserialize, Serialize};

use crate::broker::{Brought, Disguise, Secret, Stored, Value};
use crate::grant::{Grant, Reach};
use crate::page::Page;
use crate::request::{Decision, Process, Request};
use crate::sentinel::{Listed, Reading, Restraint};
use crate::session::Session;
use crate::tool::{Context, Outside, ScopeInUse};
use crate::why::Setback;
use crate::{Bytes, Digest};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// Comes with the session's end of the [`crate::control`] channel. Answered by
    /// [`Reply::Launched`], and then as [`Command::Watch`] of that session is.
    Launch(Launch),
    /// Answered by a [`Reply::Opened`] for each open request, then by `Opened` and `Closed` as
    /// they happen. `Opened` comes again whenever a call joins a request or leaves it open.
    Watch {
        session: Option<String>,
    },
    /// Answered by a [`Reply::Opened`] for each open request, then [`Reply::Done`].
    Pending,
    /// With `hash`, only if the request is for that action. May wait for polkit.
    Approve {
        id: String,
        hash: Option<Digest>,
        #[serde(default)]
        reach: Reach,
    },
    Deny {
        id: String,
        note: Option<String>,
    },
    /// Answered by [`Reply::Approvers`].
    Approvers(Box<crate::approver::Order>),
    /// Answered by [`Reply::Checks`]. An approval waits for `Status`, so this is no part of it.
    CourierStatus,
    /// Answered by [`Reply::Checks`].
    AlertTest {
        receiver: Option<String>,
    },
    /// Answered by a [`Reply::Grant`] for each, then [`Reply::Done`].
    Grants,
    Revoke {
        id: String,
    },
    /// Answered by a [`Reply::Setback`] for each of the latest, then [`Reply::Done`].
    Why,
    /// Answered by a [`Reply::Session`] for each, then [`Reply::Done`].
    Sessions,
    Kill {
        session: String,
    },
    /// Answered by a [`Reply::Reading`] for that session or for each, then [`Reply::Done`].
    Trajectory {
        session: Option<String>,
    },
    ResetScore {
        session: String,
    },
    Resume {
        session: String,
    },
    /// From inside a session. [`Reply::Done`] comes once the page is approved and handed over.
    Browse {
        page: Page,
        processes: Vec<Process>,
    },
    /// Answered by [`Reply::Tools`]. Any number of [`Order`](crate::tool::Order)s follow.
    Tools {
        outside: Outside,
        processes: Vec<Process>,
    },
    /// Answered by a [`Reply::Scope`] for each session that has one, then [`Reply::Done`].
    Scopes,
    SetScope {
        session: String,
        name: Option<String>,
    },
    /// From inside a session. [`Reply::Launched`] comes with the channel to the sibling's init.
    Elevate(crate::elevation::Wish),
    Status,
    /// Sent before `undo` reads the store, and again with a session and a deed before it acts.
    /// Refused and recorded inside a session.
    Undo(Option<(String, crate::undo::Deed)>),
    /// Sent before `policy trust` writes. Refused and recorded inside a session.
    Trust,
    /// The same for `init`.
    Init,
    /// Sent before the policy editor opens a file, and again before it writes one. Refused and
    /// recorded inside a session. May wait for polkit.
    SavePolicy(Option<crate::saving::Saving>),
    /// [`Reply::Done`] once the chain has what has happened so far, for one who reads its files.
    AuditCatchUp,
    /// Answered by [`Reply::Records`] for all that the peer may see, then [`Reply::Done`].
    AuditLog,
    /// As [`Command::AuditLog`], but goes on with new records and never ends.
    AuditFollow,
    /// As [`Command::AuditFollow`], for the records with a higher number, less any that a search
    /// would skip.
    AuditAfter {
        seq: u64,
    },
    /// Answered by a [`Reply::Record`] for each match, newest first, then [`Reply::Searched`].
    AuditSearch(Search),
    /// Answered by [`Reply::WebToken`]. With `renew`, the one before is forgotten.
    WebToken {
        renew: bool,
    },
    /// From root's web server, for an approver: `command`, as if there were no other users.
    Among {
        users: Vec<u32>,
        command: Box<Command>,
    },
    /// Answered by [`Reply::Bounds`].
    Bounds {
        session: String,
    },
    /// Answered by a [`Reply::Record`] for each line of the bundle, then [`Reply::Done`].
    AuditExport(Selection),
    /// Answered by the [`Reply::Record`] of the pruning if there was any, then [`Reply::Done`].
    AuditPrune {
        before: String,
    },
    /// For a user who cannot read the chain. Answered by [`Reply::Verified`] or a refusal.
    AuditVerify {
        /// The digits of the key to trust in place of `audit.pub`.
        key: Option<String>,
        checkpoints: Vec<String>,
        use_tpm: bool,
    },
    /// Answered by [`Reply::Checkpoint`].
    AuditCheckpoint,
    AuditRotate,
    /// Answered by a [`Reply::Secret`] for each of the caller's, then [`Reply::Done`].
    Secrets,
    AddSecret {
        name: String,
        secret: Secret,
    },
    RemoveSecret {
        name: String,
    },
    /// Comes before a launch. Answered by [`Reply::StandIns`].
    StandIns(Vec<Value>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    /// For the record only, and at most [`COMMAND_BYTES`] of it. The init is told what to run.
    pub command: Vec<Bytes>,
    pub workspace: Option<Bytes>,
    pub home: Bytes,
    pub profile: Option<String>,
    #[serde(default)]
    pub scope: Option<String>,
    pub timeout_ms: u64,
    /// `HOST:PORT` of each HTTP proxy that the caller's environment names. Never a password.
    #[serde(default)]
    pub proxies: Vec<String>,
    /// The same of each model server that it names.
    #[serde(default)]
    pub models: Vec<String>,
    #[serde(default)]
    pub trust: crate::trust::Trust,
    /// From the caller's environment and `.env` files, for this session alone.
    #[serde(default)]
    pub secrets: Vec<Brought>,
    #[serde(default)]
    pub disguises: Vec<Disguise>,
    /// A session of `vaultsudo doctor`: it raises no prompt, and its user may approve the delete of one
    /// empty file with no password.
    pub drill: bool,
    /// See [`Session::observe`].
    #[serde(default)]
    pub observe: bool,
}

/// Which records a bundle holds. Times are RFC 3339 in UTC, and `until` is not included.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub session: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
}

/// One page of a search. A record must fit all of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    /// Words that the record holds, in either case.
    pub text: String,
    pub session: Option<String>,
    /// An event's `type` is one of these, if there are any.
    pub kinds: Vec<String>,
    /// A decision's `outcome`.
    pub outcome: Option<String>,
    /// As in [`Selection`].
    pub since: Option<String>,
    pub until: Option<String>,
    /// Only records with a lower number.
    pub before: Option<u64>,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Searched {
    /// The next page's [`Search::before`], unless the oldest record was reached.
    pub next: Option<u64>,
    /// Lines that may match, and are damaged or too long.
    pub skipped: u64,
    /// The number of the chain's last record, whoever's it is.
    pub last: u64,
}

/// The most that a message from outside a session may take. A launch brings certificates.
pub const MESSAGE_BYTES: usize = 256 << 10;
pub const COMMAND_BYTES: usize = 4096;

/// As much of the command as the record takes. Each argument costs a byte more than its length.
pub fn abridge(argv: &[Bytes]) -> Vec<Bytes> {
    let mut room = COMMAND_BYTES;
    let fit = |arg: &Bytes| {
        room = room.checked_sub(1)?;
        let kept = &arg.0[..arg.0.len().min(room)];
        room -= kept.len();
        Some(kept.into())
    };
    argv.iter().map_while(fit).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// Says what happened, why, and what to do next.
    Refused(String),
    Launched(Session),
    Opened(Box<Request>),
    Closed {
        id: String,
        decision: Decision,
    },
    Grant(Box<Grant>),
    Approvers(crate::approver::Response),
    Setback(Box<Setback>),
    /// An approved page, which only the session's own `vaultsudo-run` is sent.
    Browse(Page),
    Session(Listed),
    Reading(Reading),
    /// For whoever watches one session from outside: any that is in force, and each change.
    Restrained(Restraint),
    Status(Status),
    Checks(Vec<Check>),
    Tools(Context),
    Scope(ScopeInUse),
    /// One line of the chain or of a bundle, as stored.
    Record(String),
    /// The next lines of the chain.
    Records(Vec<String>),
    Searched(Searched),
    /// None unless a server of the caller's is running.
    WebToken(Option<String>),
    Bounds(crate::web::Bounds),
    /// How much was verified, with which key and against what, in a line each.
    Verified(String),
    /// A signed line that says where the chain ends.
    Checkpoint(String),
    Secret(Stored),
    /// The caller's stored secrets, and a stand-in for each value that was sent.
    StandIns {
        stored: Vec<Stored>,
        stand_ins: Vec<String>,
    },
}

/// The daemon's side of `vaultsudo doctor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    /// Whether `approve` authenticates through polkit.
    pub polkit: bool,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub health: Health,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// An optional part is not in use.
    Off,
    Failed,
}
