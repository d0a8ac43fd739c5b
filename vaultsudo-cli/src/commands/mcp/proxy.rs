//! What the proxy's threads share.

use std::collections::HashMap;
use std::io::Write;
use std::process::ChildStdin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use vaultsudo_common::tool::{Name, Report};
use vaultsudo_tools::mcp;

use crate::commands::check;
use crate::tools::Desk;

/// How many connections to the daemon are kept for later calls.
const IDLE_DESKS: usize = 4;

pub struct Settings {
    pub name: String,
    pub scope: Option<String>,
    pub timeout: Option<u64>,
}

pub struct Proxy {
    pub settings: Settings,
    /// Locked before `open`, where both are.
    pub server: Mutex<Option<ChildStdin>>,
    /// By their ids, as JSON.
    pub open: Mutex<HashMap<String, Open>>,
    /// How often the server's tools may have changed, and up to which of those times the daemon
    /// knows them.
    pub changes: AtomicU64,
    pub registered: AtomicU64,
    idle: Mutex<Vec<Arc<Desk>>>,
}

/// A request that has no answer yet.
pub enum Open {
    /// The daemon is deciding on a call, or on the answer to a `tools/list`.
    Held(Arc<Desk>),
    /// The server has this call.
    Running(Name),
    /// The proxy's own `tools/list`.
    Own(mpsc::Sender<Vec<u8>>),
}

impl Proxy {
    /// Fails if the daemon cannot be reached.
    pub fn new(settings: Settings) -> Result<Self> {
        let idle = Mutex::new(vec![check::open(settings.scope.clone(), settings.timeout)?.into()]);
        let (server, open, changes, registered) = Default::default();
        Ok(Self { settings, server, open, changes, registered, idle })
    }

    /// A connection that is free for one order.
    pub fn desk(&self) -> Result<Arc<Desk>> {
        while let Some(desk) = self.take_idle() {
            if !has_spoken(&desk, Duration::ZERO) {
                return Ok(desk);
            }
            // The daemon has restarted, and forgotten the definitions.
            self.changes.fetch_add(1, SeqCst);
        }
        Ok(check::open(self.settings.scope.clone(), self.settings.timeout)?.into())
    }

    fn take_idle(&self) -> Option<Arc<Desk>> {
        self.idle.lock().unwrap().pop()
    }

    pub fn put_back(&self, desk: Arc<Desk>) {
        let mut idle = self.idle.lock().unwrap();
        if idle.len() < IDLE_DESKS {
            idle.push(desk);
        }
    }

    pub fn report(&self, report: Report) -> Result<()> {
        let desk = self.desk()?;
        desk.report(report)?;
        self.put_back(desk);
        Ok(())
    }

    pub fn to_server(&self, json: &str) {
        send(&mut self.server.lock().unwrap(), json);
    }
}

/// A server that no longer reads is about to end, and the proxy with it.
pub fn send(server: &mut Option<ChildStdin>, json: &str) {
    if let Some(server) = server {
        let _ = server.write_all(mcp::one_line(json).as_bytes());
    }
}

/// Whether the daemon answers or hangs up within this time.
pub fn has_spoken(desk: &Desk, within: Duration) -> bool {
    let within = Timespec::try_from(within).expect("it is short");
    poll(&mut [PollFd::new(desk, PollFlags::IN)], Some(&within)) == Ok(1)
}
