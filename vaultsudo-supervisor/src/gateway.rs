//! The supervisor's end of the link to the gateway, which sees connections but not who made them.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock};

use vaultsudo_common::session::Session;
use vaultsudo_common::text::printable;
use vaultsudo_common::warden::{self, FromGateway, FromSupervisor};
use vaultsudo_common::wire;

use crate::activity::Log;
use crate::caller::Caller;
use crate::{leases, patience};

/// How many connects are remembered, for the wording of requests.
const REMEMBERED: usize = 8192;

pub struct Gateway {
    link: UnixStream,
    /// Two threads write to the link.
    sending: Mutex<()>,
    ready: OnceLock<()>,
    /// Each socket's cookie, and the process that connected it.
    connects: Mutex<VecDeque<(u64, u32)>>,
}

impl Gateway {
    pub fn new(link: UnixStream) -> Self {
        Self { link, sending: Mutex::default(), ready: OnceLock::new(), connects: Mutex::default() }
    }

    /// The gateway starts beside the command, so the first use of the network may have to wait.
    pub fn wait(&self) {
        self.ready.wait();
    }

    /// Call before connecting.
    pub fn expect(&self, cookie: u64, pid: u32) {
        self.wait();
        let mut connects = self.connects.lock().unwrap();
        connects.truncate(REMEMBERED);
        connects.push_front((cookie, pid));
    }

    /// A gateway that is gone ends the session, so a failure needs no handling here.
    pub fn announce(&self, message: &FromSupervisor) {
        self.hand(message, &[]);
    }

    /// The same, with descriptors.
    pub fn hand(&self, message: &FromSupervisor, fds: &[BorrowedFd]) {
        _ = self.send(message, fds);
    }

    fn send(&self, message: &FromSupervisor, fds: &[BorrowedFd]) -> io::Result<()> {
        let _turn = self.sending.lock().unwrap();
        wire::send(&self.link, message, fds)
    }

    /// Runs until the gateway is gone, which ends the session.
    pub fn answer(&self, session: &Session, activity: &Log) -> io::Result<()> {
        loop {
            let caller = match wire::receive(&self.link)? {
                FromGateway::Ready => {
                    self.ready.get_or_init(|| ());
                    continue;
                }
                FromGateway::WhoConnected { cookie } => self.caller(cookie),
                FromGateway::Unresolved { cookie, host, cause } => {
                    let text = printable(&format!("cannot find the address of {host}: {cause}"));
                    self.caller(cookie).inspect(|caller| patience::tell(caller, &text))
                }
                FromGateway::Allowed { connects, lost } => {
                    activity.connected(connects, lost);
                    None
                }
                FromGateway::Spent(rows) => {
                    activity.spent(rows);
                    None
                }
                FromGateway::Cut { cookie, action } => {
                    let text = leases::cut(&action, session.home.as_path());
                    self.caller(cookie).inspect(|caller| patience::tell(caller, &text))
                }
                FromGateway::Tell { cookie, action, decision } => {
                    self.caller(cookie).inspect(|caller| {
                        patience::tell(
                            caller,
                            &decision.explain(&action.describe(session.home.as_path())),
                        );
                    })
                }
            };
            let processes = caller.map(|caller| caller.lineage()).unwrap_or_default();
            self.send(&FromSupervisor::Answer(warden::Caller { processes }), &[])?;
        }
    }

    fn caller(&self, cookie: u64) -> Option<Caller> {
        let &(_, pid) = self.connects.lock().unwrap().iter().find(|seen| seen.0 == cookie)?;
        // The number may have passed to a process outside. One that has ended has no root.
        Caller::open(pid)
            .ok()
            .filter(|caller| caller.link("root").is_ok() && caller.is_in_session())
    }
}
