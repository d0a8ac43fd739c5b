//! The requests as they open and close, across restarts of the daemon.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::page::Page;
use vaultsudo_common::request::{Decision, Request};
use vaultsudo_common::sentinel::Restraint;
use vaultsudo_common::text::printable;
use vaultsudo_common::wire;

use crate::daemon::Call;

/// How often to try a daemon that is down.
pub const RECONNECT: Duration = Duration::from_millis(250);

/// `vaultsudo watch --json` prints these.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum News {
    /// Each open request follows.
    Connected,
    /// It may come again for a request that has changed.
    Opened {
        request: Box<Request>,
    },
    Closed {
        id: String,
        decision: Decision,
    },
    /// Only a session's own `vaultsudo-run` hears of these.
    Browse {
        page: Page,
    },
    /// Likewise.
    Restrained {
        restraint: Restraint,
    },
    /// Forget every request.
    Disconnected {
        cause: String,
    },
}

pub struct Feed {
    watch: Command,
    call: Option<Call>,
}

impl Feed {
    /// `call` is a watch of `session` that is already under way.
    pub fn new(session: Option<String>, call: Option<Call>) -> Self {
        Self { watch: Command::Watch { session }, call }
    }

    /// Once this can be read, [`Self::step`] will not block. With none, step after [`RECONNECT`].
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.call.as_ref().map(AsFd::as_fd)
    }

    /// Reads one message, or tries once to connect.
    pub fn step(&mut self) -> Option<News> {
        let Some(call) = &self.call else {
            self.call = Some(Call::new(&self.watch).ok()?);
            return Some(News::Connected);
        };
        let cause = match wire::receive(call) {
            Ok(Reply::Opened(request)) => return Some(News::Opened { request }),
            Ok(Reply::Closed { id, decision }) => return Some(News::Closed { id, decision }),
            Ok(Reply::Browse(page)) => return Some(News::Browse { page }),
            Ok(Reply::Restrained(restraint)) => return Some(News::Restrained { restraint }),
            Ok(Reply::Refused(reason)) => printable(&reason),
            Ok(_) => return None,
            Err(_) => "the daemon has gone".into(),
        };
        self.call = None;
        Some(News::Disconnected { cause })
    }

    pub fn wait(&mut self) -> News {
        loop {
            if self.call.is_none() {
                std::thread::sleep(RECONNECT);
            }
            if let Some(news) = self.step() {
                return news;
            }
        }
    }
}
