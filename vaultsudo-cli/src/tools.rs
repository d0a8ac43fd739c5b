//! A client's side of tool calls: one kept connection, inside a session or outside any.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context as _, Result, bail};
use serde::Deserialize;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;
use vaultsudo_common::tool::{Context, Judgement, Order, Outside, Report};
use vaultsudo_common::wire;

use crate::commands::browse::lineage;
use crate::daemon::{Call, mismatch};
use crate::run::workspace;

const GONE: &str = "the daemon hung up without an answer. See `vaultsudo doctor`";

/// Takes one order at a time. Dropping it cancels a request.
pub struct Desk {
    call: Call,
    pub context: Context,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Judgement(Judgement),
    Other(Reply),
}

impl Desk {
    /// A `scope` can be given only outside a session.
    pub fn open(scope: Option<String>) -> Result<Self> {
        let cwd = std::env::current_dir().ok();
        // An MCP client may start its servers with next to no environment.
        let account = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.dir);
        let home = workspace::home().or_else(|error| account().ok_or(error))?;
        let workspace = workspace::choose(None, cwd.as_ref().unwrap_or(&home), &home)?;
        let outside = Outside { home: home.into(), workspace: workspace.map(Into::into), scope };
        let call = Call::new(&Command::Tools { outside, processes: lineage() })?;
        let Reply::Tools(context) = call.reply()? else { return Err(mismatch()) };
        let folder = cwd.map_or(context.folder, Into::into);
        Ok(Self { call, context: Context { folder, ..context } })
    }

    /// Waits for as long as the daemon holds the call.
    pub fn ask(&self, order: &Order) -> Result<Judgement> {
        self.send(order)?;
        self.answer()
    }

    pub fn send(&self, order: &Order) -> Result<()> {
        wire::send(&self.call, order, &[]).context(GONE)
    }

    pub fn answer(&self) -> Result<Judgement> {
        match wire::receive(&self.call).context(GONE)? {
            Answer::Judgement(judgement) => Ok(judgement),
            Answer::Other(Reply::Refused(reason)) => bail!(printable(&reason)),
            Answer::Other(_) => Err(mismatch()),
        }
    }

    /// A failing test, or an address in `git log`, is ordinary work and must not raise the score.
    pub fn report(&self, report: Report) -> Result<()> {
        if self.context.in_session && vaultsudo_tools::has_local_results(&report.name) {
            return Ok(());
        }
        wire::send(&self.call, &Order::Report(report), &[]).context("cannot write to the daemon")
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.call.as_fd()
    }
}
