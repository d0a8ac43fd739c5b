//! A session's gateway. The hooks send it every TCP connection that would leave the session, and
//! it relays, holds or refuses each. The launcher starts it with no privilege.

mod client;
mod door;
mod gate;
mod relay;
mod supervisor;
#[allow(unsafe_code)]
mod sys;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use vaultsudo_common::line::Commission;

use crate::door::Doors;
use crate::gate::Gate;

/// These only deliver messages to the daemon.
const BLOCKING_THREADS: usize = 4;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vaultsudo-gateway: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let commission = Commission::accept()
        .context("got no session on standard input. Start sessions with `vaultsudo-run`")?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(commission));
    // Does not wait for a thread that a hung daemon is keeping.
    runtime.shutdown_background();
    result
}

/// Returns when the supervisor has gone, and with it the session.
async fn serve(Commission { charter, line, peer, .. }: Commission) -> anyhow::Result<()> {
    let doors = Doors::open().context("cannot listen on loopback")?;
    let (supervisor, conversation) = supervisor::link(peer)?;
    doors.serve(Arc::new(Gate::new(charter, line, supervisor)?));
    conversation.await.context("cannot understand the supervisor")
}
