//! A question to a person, and how it ends.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::action::Kind;
use crate::ciba::Push;
use crate::demand::{Demanded, Endorser, Signed};
use crate::rule::{Citation, Layer, Origin};
use crate::text::{command_line, printable};
use crate::{Action, Bytes, Digest};

/// What a supervisor or a gateway wants decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub action: Action,
    pub rule: Citation,
    /// The caller first, then its ancestors in the session.
    pub processes: Vec<Process>,
    /// What helps a person decide, such as "1,204 files, 38 MB". Not part of the hash.
    pub detail: Option<String>,
    /// How a file would change, or what would be sent, as a diff that is safe to print. It is not
    /// recorded, because such content holds secrets. The action has its hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The folder that a wider grant would cover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<Bytes>,
}

impl Question {
    pub fn new(action: Action, rule: Citation, processes: Vec<Process>) -> Self {
        Self { action, rule, processes, detail: None, diff: None, folder: None }
    }
}

/// A process as it describes itself. That chooses the wording, never the verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub argv: Vec<Bytes>,
}

/// An open question, as `vaultsudo pending --json` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    /// "claude wants to delete ~/old and all in it (1,204 files, 38 MB)". Safe to print.
    pub summary: String,
    pub hash: Digest,
    pub kind: Kind,
    pub session: String,
    pub uid: u32,
    pub action: Action,
    pub rule: Citation,
    pub processes: Vec<Process>,
    /// What approving once allows, as a sentence that is safe to print.
    pub allows: String,
    /// What a wider grant would cover, likewise. Absent where only approving once is offered.
    pub offer: Option<String>,
    /// How many calls are held on it. None are once the hold has run out.
    pub waiting: usize,
    pub diff: Option<String>,
    /// Until the hold runs out, or after that until the request closes.
    pub expires_in_ms: u64,
    /// With any, only registered approvers can approve it.
    #[serde(default)]
    pub demands: Vec<Demanded>,
    #[serde(default)]
    pub signed: Vec<Signed>,
    /// The approvers who are being asked through the OpenID provider, or were asked in vain.
    #[serde(default)]
    pub pushes: Vec<Push>,
}

/// How a question ended. Only `Approved` and `Observed` let anything happen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Decision {
    Approved {
        by: Approver,
    },
    /// Nobody was asked, because the session only observes.
    Observed,
    Denied {
        by: Approver,
        note: Option<String>,
    },
    Expired,
    /// The call was interrupted, or its process or session ended.
    Cancelled,
    Never {
        rule: Citation,
    },
    /// Nobody could be asked, or the answer could not be recorded.
    Unavailable {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approver {
    pub uid: u32,
    pub via: Channel,
    pub proof: Proof,
}

impl Approver {
    /// Whether this approver may lend another user's rights.
    pub fn is_administrator(&self) -> bool {
        match &self.proof {
            Proof::Administrator => true,
            Proof::Polkit | Proof::PeerCredentials => self.uid == 0,
            Proof::Endorsed(all) => all.iter().any(|endorser| endorser.administrator),
            Proof::SignIn(_) => false,
        }
    }

    pub fn endorsers(&self) -> &[Endorser] {
        if let Proof::Endorsed(all) = &self.proof { all } else { &[] }
    }
}

/// The way an answer came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// The polkit prompt that the daemon raised.
    Prompt,
    Socket,
    Dbus,
    /// A registered approver, on the page.
    Web,
    /// A registered approver, at the OpenID provider.
    Ciba,
}

/// How the approver was authenticated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    Polkit,
    /// polkit, with an administrator's authentication.
    Administrator,
    PeerCredentials,
    /// Each has an `endorsed` record. [`Approver::uid`] is then the user whom they answer for.
    Endorsed(Vec<Endorser>),
    /// The registered approver of this name, who has signed nothing. Enough only to deny.
    SignIn(String),
}

/// "rm -r /home/sam/old  ←  bash  ←  claude": the caller in full, its ancestors by name.
pub fn chain(processes: &[Process]) -> String {
    let Some((caller, ancestors)) = processes.split_first() else {
        return "an unknown process".into();
    };
    let names = ancestors.iter().map(|process| program_name(&process.argv));
    let command = without_middle(command_line(&caller.argv));
    std::iter::once(command).chain(names).collect::<Vec<_>>().join("  ←  ")
}

/// An agent's `bash -c` has a page of set-up, and the command at its end. The request in full has
/// the whole line.
fn without_middle(line: String) -> String {
    const HEAD: usize = 60;
    const TAIL: usize = 160;
    let left_out = line.chars().count().saturating_sub(HEAD + TAIL);
    if left_out < HEAD {
        return line;
    }
    let head: String = line.chars().take(HEAD).collect();
    let tail: String = line.chars().skip(HEAD + left_out).collect();
    format!("{head} […{left_out} characters…] {tail}")
}

/// The last component of `argv[0]`, safe to print.
pub fn program_name(argv: &[Bytes]) -> String {
    let name = argv.first().and_then(|program| program.as_path().file_name());
    command_line(&[name.map_or("?".into(), |name| name.to_owned().into())])
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason.as_str() {
            "" => f.write_str(&printable(&self.name))?,
            reason => write!(f, "{}: {}", printable(&self.name), printable(reason))?,
        }
        // A built-in rule is in no file that a person could open.
        let written = self.origin.iter().find(|origin| origin.layer != Layer::BuiltIn);
        written.map_or(Ok(()), |origin| write!(f, " [{origin}]"))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layer = match self.layer {
            Layer::Admin => "administrator's",
            Layer::BuiltIn => "built-in",
            Layer::User => "user's",
            Layer::Project => "project's",
        };
        write!(f, "{layer} policy, {}:{}", printable(&self.file), self.line)
    }
}

impl Decision {
    /// Its stored `outcome`.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Approved { .. } => "approved",
            Self::Observed => "observed",
            Self::Denied { .. } => "denied",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
            Self::Never { .. } => "never",
            Self::Unavailable { .. } => "unavailable",
        }
    }

    pub fn lets_through(&self) -> bool {
        matches!(self, Self::Approved { .. } | Self::Observed)
    }

    /// Tells the agent what became of `wish` (from [`Action::describe`]), and what to do next.
    pub fn explain(&self, wish: &str) -> String {
        const STOP: &str = "Do not try another way; ask the user. See `vaultsudo why`.";
        match self {
            Self::Approved { .. } => format!("approved: {wish}"),
            Self::Observed => format!("observed: {wish}"),
            Self::Denied { note: None, .. } => format!("denied: {wish}. {STOP}"),
            Self::Denied { note: Some(note), .. } => {
                format!("denied: {wish}. The approver says: \"{}\". {STOP}", printable(note))
            }
            Self::Expired => format!(
                "expired: nobody answered the request to {wish}. It stays open: once the user \
                 approves it, the same call goes through. See `vaultsudo why`."
            ),
            Self::Cancelled => format!("cancelled: {wish}"),
            Self::Never { rule } => {
                format!("never allowed: {wish} (rule {rule}). No approval can change this. {STOP}")
            }
            Self::Unavailable { cause } => format!(
                "could not ask to {wish}: {}. Ask the user to run `vaultsudo doctor`.",
                printable(cause)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_keeps_both_ends_and_says_what_it_lacks() {
        let script = format!("{} && echo x >> ~/.bashrc", "é".repeat(2000));
        let argv = ["bash", "-c", &script].map(Bytes::from).into();
        let shown = chain(&[Process { pid: 1, argv }]);
        assert!(shown.starts_with("bash -c ") && shown.ends_with(">> ~/.bashrc'"), "{shown}");
        assert!(shown.contains(" characters…] ") && shown.chars().count() < 250, "{shown}");
    }
}
