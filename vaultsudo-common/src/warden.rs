//! Messages of the wardens: a session's supervisor and its gateway.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::activity::{Activity, Connects};
use crate::lease::{Lease, Roll};
use crate::request::{Decision, Process, Question};
use crate::rule::Rule;
use crate::time::BootTime;
use crate::{Action, Digest};

/// The most that a question may take as JSON.
pub const QUESTION_BYTES: usize = 1 << 20;
/// What an abridged question keeps of each text and each list. The worst case is under the limit.
const KEPT_BYTES: usize = 512;
const KEPT_ITEMS: usize = 16;

/// The first message on a connection to the daemon's warden socket. Each errand has a connection
/// of its own, so a restarted daemon needs no handshake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub session: String,
    pub token: String,
    pub task: Task,
    /// For [`Task::Follow`], the hash of the rules that the warden has, which need not be sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The daemon sends one [`Answer`]. Hanging up before that cancels the request. After an
    /// approval the warden sends one [`Outcome`].
    Ask(Question),
    /// A `never` rule refused this. The daemon records it and sends `()`.
    Refused(Question),
    /// The daemon records it and sends `()`.
    Report(Activity),
    /// The daemon answers as [`Order`](crate::tool::Order) says.
    Tool { order: crate::tool::Order, processes: Vec<Process> },
    /// An elevated command has ended. The daemon records it and sends `()`.
    Exited(crate::elevation::Exit),
    /// The daemon sends each kind of [`News`] now, and again when it changes.
    Follow,
    /// The daemon sends an `Option<String>`: which program holds the socket with this inode.
    WhoListens { inode: u32 },
    /// Stands for an `Ask` or a `Refused` that was too large, and is answered like it. Nobody can
    /// approve what they cannot see, so the daemon records it and refuses.
    Abridged { question: Question, hash: Digest, asks: bool },
}

impl Task {
    /// The task in a form that the daemon will read.
    pub fn fitted(self) -> Self {
        let (Self::Ask(question) | Self::Refused(question)) = &self else { return self };
        let mut json = serde_json::to_value(question).expect("a question is plain data");
        if json.to_string().len() <= QUESTION_BYTES {
            return self;
        }
        abridge(&mut json);
        Self::Abridged {
            question: serde_json::from_value(json).expect("only free text and lists were cut"),
            hash: question.action.hash(),
            asks: matches!(self, Self::Ask(_)),
        }
    }
}

fn abridge(json: &mut Value) {
    match json {
        Value::String(text) if text.len() > KEPT_BYTES => {
            text.truncate(text.floor_char_boundary(KEPT_BYTES));
            // An escape of `Bytes` must not be cut in two.
            while text.bytes().rev().take(3).any(|byte| byte == b'\\') {
                text.pop();
            }
            text.push('…');
        }
        Value::Array(items) => {
            items.truncate(KEPT_ITEMS);
            items.iter_mut().for_each(abridge);
        }
        Value::Object(fields) => fields.values_mut().for_each(abridge),
        _ => {}
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub decision: Decision,
    /// The hash of the action that was decided, with nothing redacted. It must never be recorded.
    pub hash: Digest,
    /// When an approval lapses unused.
    pub expires: BootTime,
    /// Set if the approval is a grant's.
    #[serde(default)]
    pub lease: Option<Lease>,
}

/// What became of an approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// The elevated command runs in this sibling session.
    Started {
        session: String,
    },
    /// The kernel refused, as it would have without VaultSudo.
    Failed {
        error: String,
    },
    /// The call no longer meant what was approved, and was not performed.
    Changed,
    /// The caller was gone, or the approval had lapsed.
    Unused,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Rules(Vec<Rule>),
    Grants(Roll),
}

/// From the gateway to the supervisor. A connection is known by its socket's `SO_COOKIE`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromGateway {
    /// Sent once, first: the hooks now send the session's traffic to the gateway.
    Ready,
    /// The supervisor answers with a [`Caller`].
    WhoConnected { cookie: u64 },
    /// Tells the process that connected why it was refused. The supervisor answers with a
    /// [`Caller`] once it has.
    Tell { cookie: u64, action: Box<Action>, decision: Decision },
    /// The same for a name that was allowed, and turned out to have no address.
    Unresolved { cookie: u64, host: String, cause: String },
    /// The same for a connection whose grant has ended.
    Cut { cookie: u64, action: Box<Action> },
    /// Connections that the rules allowed, for the record. The answer is empty.
    Allowed { connects: Vec<Connects>, lost: u64 },
    /// The same for what models' replies took.
    Spent(crate::spending::Spending),
}

/// From the supervisor to the gateway. All but an answer come unasked, ahead of the connection that
/// they matter to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FromSupervisor {
    Answer(Caller),
    /// Of the workspace's remotes, each as `HOST` or `HOST:PORT`.
    GitHosts {
        git_hosts: Vec<String>,
    },
    /// Git itself is connecting the socket with this cookie.
    GitConnects {
        git_connects: u64,
    },
    /// With two descriptors: the other end of the socket with this cookie, and one that is
    /// connected to the database's unix socket.
    Database {
        database: crate::sql::Database,
        cookie: u64,
    },
    /// An approved login is about to connect to this `HOST:PORT`, once.
    Pass {
        pass: String,
    },
}

/// Empty if the supervisor did not see the connect, or the process has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    pub processes: Vec<Process>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bytes;
    use crate::action::Target;
    use crate::rule::Citation;

    #[test]
    fn any_large_question_is_cut_to_fit_and_keeps_its_hash() {
        for filler in [&b"\x01"[..], b"\\", b"abcd\xff", b"abc\\", "é".as_bytes()] {
            let word = Bytes(filler.repeat(3200 / filler.len()));
            let argv = vec![word.clone(); 20];
            let program = Target { path: word.clone(), folder: None, object: None };
            let action = Action::Run {
                program,
                names: argv.clone(),
                argv: argv.clone(),
                cwd: word,
                rider: None,
            };
            let (full, processes) = (action.hash(), vec![Process { pid: 1, argv }; 20]);
            let rule = Citation { name: "rule".into(), reason: String::new(), origin: None };
            let task = Task::Refused(Question::new(action, rule, processes)).fitted();
            assert!(matches!(task, Task::Abridged { hash, asks: false, .. } if hash == full));
            assert!(serde_json::to_vec(&task).unwrap().len() < QUESTION_BYTES);
        }
    }
}
