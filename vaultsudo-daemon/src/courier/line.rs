//! Starts the courier, carries errands to it, and starts it again when it dies.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream as BlockingStream;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use vaultsudo_common::courier::{RETURN_BYTES, Return, ToCourier};
use vaultsudo_common::wire;

use super::{Call, Courier};
use crate::advice::Advise;
use crate::daemon::Daemon;
use crate::sys;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Errands that wait to be written. Past it, their senders wait.
const BACKLOG: usize = 16;

pub async fn keep_up(daemon: &Daemon, has_units: bool) {
    let courier = &daemon.courier;
    let mut pause = SHORTEST_PAUSE;
    loop {
        let _ = courier.plan.subscribe().wait_for(|plan| !plan.brief.settings.is_empty()).await;
        let began = Instant::now();
        let run = async {
            let (socket, _child) =
                if has_units { (call(daemon).await?, None) } else { spawn(daemon)? };
            converse(courier, &socket).await
        };
        let fault = run.await.err().map(|error| format!("{error:#}"));
        let _ = courier.line.send_replace(Err(fault.clone().unwrap_or("it was stopped".into())));
        let Some(fault) = fault else { continue };
        courier.journal.warn(format!("the courier is down, and will be started again: {fault}"));
        if began.elapsed() > LONGEST_PAUSE {
            pause = SHORTEST_PAUSE;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// systemd starts a courier for each connection. Only root can reach the socket, or replace it.
async fn call(daemon: &Daemon) -> Result<UnixStream> {
    UnixStream::connect(daemon.layout.courier_socket())
        .await
        .advise("its socket does not answer", "See `systemctl status vaultsudo-courier.socket`.")
}

/// It gives up root by itself, so its user can never trace it.
fn spawn(daemon: &Daemon) -> Result<(UnixStream, Option<Child>)> {
    let (near, far) = BlockingStream::pair()?;
    near.set_nonblocking(true)?;
    let program = daemon.programs.join("vaultsudo-courier");
    let mut command = Command::new(&program);
    command.env_clear().current_dir("/").kill_on_drop(true);
    sys::tie_to_this_thread(command.stdin(OwnedFd::from(far)).stdout(Stdio::null()));
    let child = command.spawn().with_context(|| {
        format!("cannot start {}, which belongs beside the daemon", program.display())
    })?;
    Ok((UnixStream::from_std(near)?, Some(child)))
}

/// Ends well once there are no settings.
async fn converse(courier: &Courier, socket: &UnixStream) -> Result<()> {
    let (line, mut calls) = mpsc::channel::<Call>(BACKLOG);
    let _ = courier.line.send_replace(Ok(line));
    let open = Mutex::new(HashMap::new());
    let mut plan = courier.plan.subscribe();
    plan.mark_changed();
    let speak = async {
        for id in 0.. {
            let message = tokio::select! {
                // An errand may rest on the latest settings.
                biased;
                _ = plan.changed() => {
                    let brief = plan.borrow_and_update().brief.clone();
                    if brief.settings.is_empty() {
                        break;
                    }
                    ToCourier::Brief(Box::new((*brief).clone()))
                }
                Some((errand, reply)) = calls.recv() => {
                    open.lock().unwrap().insert(id, reply);
                    ToCourier::Errand { id, errand }
                }
            };
            wire::send_async(socket, &message, &[]).await?;
        }
        Ok(())
    };
    let listen = async {
        loop {
            let (Return { id, answer }, _) = wire::receive_async(socket, RETURN_BYTES).await?;
            let reply = open.lock().unwrap().remove(&id);
            drop(reply.map(|reply| reply.send(answer)));
        }
    };
    let ending: std::io::Result<()> = tokio::select! { it = speak => it, it = listen => it };
    ending.context("its line broke")
}
