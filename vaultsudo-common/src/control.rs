//! The channel between `vaultsudo-run` and its session's init. It does not pass through the
//! daemon, and the init reads it only after giving up root. Closing it ends the session.

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// The first message to the init. One descriptor comes with it for each [`Stream::Pipe`], in order.
/// One more, for the supervisor, is the link to the [keyholder](crate::keys).
/// The init of a sibling heeds only `streams` and `terminal`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<Bytes>,
    pub env: Vec<(Bytes, Bytes)>,
    pub cwd: Bytes,
    pub umask: u32,
    /// The signals that the command inherits as ignored, as under `nohup`.
    pub ignored: Vec<i32>,
    /// Standard input, output and error.
    pub streams: [Stream; 3],
    /// Whether the session gets a controlling terminal. It must, if a stream is one.
    pub terminal: bool,
}

/// No other descriptor may enter a session, because a descriptor carries the host's mounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Terminal,
    /// An anonymous pipe.
    Pipe,
    #[default]
    Null,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToInit {
    /// Answers [`FromInit::Terminal`]: its modes and size are set, so the command may start.
    TerminalReady,
    /// Send this signal to the command's process group.
    Signal(i32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromInit {
    /// Comes with the master of the session's terminal.
    Terminal,
    /// The session could not start, or lost one of its walls. Also sent by the keeper.
    Failed(String),
    /// The command was stopped by this signal.
    Stopped(i32),
    /// The command ended, and every other process in the session is gone.
    Exited(i32),
    Killed(i32),
}

/// The supervisor's answer when the init has sent it the seccomp listener, the session's root
/// folder and its standard input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Supervising {
    /// The project's own temporary folder.
    pub tmpdir: Bytes,
}
