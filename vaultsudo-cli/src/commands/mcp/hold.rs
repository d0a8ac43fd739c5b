//! One request's wait for the daemon.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::net::{Shutdown, shutdown};
use vaultsudo_common::tool::{Judgement, Order};
use vaultsudo_tools::mcp;

use super::lines::to_client;
use super::proxy::{Open, Proxy, has_spoken};
use crate::commands::check::{GRACE, TIMEOUT_MS};
use crate::tools::Desk;

/// A verdict that needs nobody comes well within this, and then the messages keep their order.
const MOMENT: Duration = Duration::from_millis(10);
/// Between two notes of progress.
pub const TICK: Duration = Duration::from_secs(1);
/// Each has a thread and a connection.
const MOST_HELD: usize = 32;
const MOST_OPEN: usize = 4096;

pub struct Hold {
    pub proxy: Arc<Proxy>,
    pub desk: Arc<Desk>,
    /// JSON, as is the token.
    pub id: String,
    progress_token: Option<String>,
    began: Instant,
}

impl Hold {
    pub fn begin(
        proxy: &Arc<Proxy>,
        desk: Arc<Desk>,
        id: &str,
        progress_token: Option<String>,
    ) -> Result<Self> {
        let mut open = proxy.open.lock().unwrap();
        let held = open.values().filter(|it| matches!(it, Open::Held(_))).count();
        ensure!(!open.contains_key(id), "another request with that id is still open");
        ensure!(held < MOST_HELD, "{MOST_HELD} calls are waiting for an answer already");
        ensure!(open.len() < MOST_OPEN, "the server has yet to answer {MOST_OPEN} calls");
        open.insert(id.into(), Open::Held(desk.clone()));
        let (proxy, id) = (proxy.clone(), id.into());
        Ok(Self { proxy, desk, id, progress_token, began: Instant::now() })
    }

    /// `None` leaves it to the session's timeout.
    pub fn patience_ms(&self) -> Option<u64> {
        self.proxy.settings.timeout.or((!self.desk.context.in_session).then_some(TIMEOUT_MS))
    }

    /// Hands the judgement to `settle`: here if it comes at once, or else on another thread.
    pub fn decide(
        self,
        order: &Order,
        settle: impl FnOnce(Self, Result<Judgement>) + Send + 'static,
    ) {
        let sent = self.desk.send(order);
        let is_known = sent.is_err() || has_spoken(&self.desk, MOMENT);
        let finish = move || {
            let judgement = sent.and_then(|()| self.judgement());
            settle(self, judgement);
        };
        if is_known { finish() } else { drop(std::thread::spawn(finish)) }
    }

    /// Waits for the answer to the order that was sent.
    pub fn judgement(&self) -> Result<Judgement> {
        let patience = self.patience_ms().map(|ms| Duration::from_millis(ms).saturating_add(GRACE));
        let asked = Instant::now();
        while !has_spoken(&self.desk, TICK) {
            let is_in_time = patience.is_none_or(|patience| asked.elapsed() < patience);
            ensure!(is_in_time, "the daemon has stopped answering. See `vaultsudo doctor`");
            self.tick()?;
        }
        self.desk.answer()
    }

    /// Keeps a client that asked for progress from giving up.
    pub fn tick(&self) -> Result<()> {
        ensure!(self.is(self.proxy.open.lock().unwrap().get(&self.id)), "it was cancelled");
        if let Some(token) = &self.progress_token {
            // Progress must rise, so this stays below the first step that the server reports.
            let progress = self.began.elapsed().as_secs_f64() / 1e9;
            let message = "vaultsudo: waiting for approval. See `vaultsudo pending`.";
            to_client(&format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{progress},"message":"{message}"}}}}"#
            ));
        }
        Ok(())
    }

    fn is(&self, open: Option<&Open>) -> bool {
        matches!(open, Some(Open::Held(desk)) if Arc::ptr_eq(desk, &self.desk))
    }

    /// The judgement if it allows, and then `next` takes the hold's place. Otherwise the client gets
    /// the reason, in the form of `refusal`, unless it has cancelled.
    #[must_use]
    pub fn end(
        self,
        judgement: Result<Judgement>,
        next: Option<Open>,
        refusal: fn(&str, &str) -> String,
    ) -> Option<Judgement> {
        let mut open = self.proxy.open.lock().unwrap();
        if !self.is(open.get(&self.id)) {
            return None;
        }
        match next.filter(|_| judgement.as_ref().is_ok_and(Judgement::may_run)) {
            Some(next) => open.insert(self.id.clone(), next),
            None => open.remove(&self.id),
        };
        drop(open);
        if judgement.is_ok() {
            self.proxy.put_back(self.desk);
        } else {
            // The daemon may have restarted.
            self.proxy.changes.fetch_add(1, SeqCst);
        }
        let reason = match judgement {
            Ok(judgement) if judgement.may_run() => return Some(judgement),
            Ok(judgement) => judgement.message,
            Err(error) => format!("it was not allowed: {error:#}"),
        };
        to_client(&refusal(&self.id, &reason));
        None
    }
}

/// Whether the request was held. Otherwise the server has it, and must be told.
pub fn cancel(proxy: &Proxy, id: &str) -> bool {
    let Some(Open::Held(desk)) = proxy.open.lock().unwrap().remove(id) else { return false };
    let _ = shutdown(&*desk, Shutdown::Both);
    true
}

/// For the end of the conversation. A verdict that needs nobody still has time to come.
pub fn cancel_all(proxy: &Proxy, reason: &str) {
    let held = || -> Vec<String> {
        let open = proxy.open.lock().unwrap();
        open.iter().filter(|it| matches!(it.1, Open::Held(_))).map(|it| it.0.clone()).collect()
    };
    let began = Instant::now();
    while !held().is_empty() && began.elapsed() < TICK {
        std::thread::sleep(MOMENT);
    }
    for id in held().iter().filter(|id| cancel(proxy, id)) {
        to_client(&mcp::error(id, reason));
    }
}
