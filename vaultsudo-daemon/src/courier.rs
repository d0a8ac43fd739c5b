//! The daemon's side of `vaultsudo-courier`, which makes all of its outgoing requests. No verdict
//! passes through here: what goes out is read back from the chain, by [`feed`].

mod brief;
mod feed;
mod line;
mod report;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use vaultsudo_common::courier::{Answer, Brief, Errand};
use vaultsudo_common::disk::optional;
use vaultsudo_common::durable;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::text::printable;

pub use self::report::{checks, test};
use crate::daemon::Daemon;
use crate::journal::Journal;
use crate::recorder::Recorder;

/// How long an errand waits for a courier that is starting.
const PATIENCE: Duration = Duration::from_secs(10);

type Call = (Errand, oneshot::Sender<Result<Answer, String>>);

pub struct Courier {
    layout: Layout,
    recorder: Recorder,
    journal: Journal,
    plan: watch::Sender<Plan>,
    /// Why the file on disk is not the one in force.
    fault: Mutex<Option<String>>,
    /// The way to the running courier, or why there is none.
    line: watch::Sender<Result<mpsc::Sender<Call>, String>>,
}

#[derive(Clone, Default)]
struct Plan {
    brief: Arc<Brief>,
    /// The chain's last record when it came into force. A new receiver hears of what follows.
    since: u64,
}

/// Gives the rule that the settings in force imply.
pub struct Implied(watch::Receiver<Plan>);

impl Implied {
    pub fn policy(&self) -> Option<String> {
        self.0.borrow().brief.settings.policy()
    }
}

/// `has_units` says that systemd starts the courier, when its socket is called.
pub async fn serve(daemon: &Arc<Daemon>, has_units: bool) {
    tokio::join!(line::keep_up(daemon, has_units), feed::keep_all(daemon));
}

impl Courier {
    pub fn new(layout: &Layout, recorder: Recorder, journal: Journal) -> Self {
        let courier = Self {
            layout: layout.clone(),
            recorder,
            journal,
            plan: watch::Sender::default(),
            fault: Mutex::default(),
            line: watch::Sender::new(Err("it has not started".into())),
        };
        // An earlier daemon may have left its rule.
        courier.publish(None);
        courier.refresh();
        courier
    }

    /// Reads the settings again. Broken ones change nothing.
    pub fn refresh(&self) {
        let read = brief::read(&self.layout).map_err(|error| printable(&format!("{error:#}")));
        let mut fault = self.fault.lock().unwrap();
        match read {
            Ok(brief) => {
                *fault = None;
                if brief != *self.plan.borrow().brief {
                    self.publish(brief.settings.policy());
                    let since = *self.recorder.written().borrow();
                    self.plan.send_replace(Plan { brief: Arc::new(brief), since });
                }
            }
            Err(cause) if fault.as_ref() == Some(&cause) => {}
            Err(cause) => {
                self.journal.warn(cause.clone());
                *fault = Some(cause);
            }
        }
    }

    /// For `policy explain` and the editor. No verdict depends on this file.
    fn publish(&self, rule: Option<String>) {
        let path = self.layout.courier_rule();
        let open = |file: &File| file.set_permissions(PermissionsExt::from_mode(0o644));
        let published = match rule {
            Some(rule) => durable::replace(&path, rule.as_bytes(), open).map(drop),
            None => optional(fs::remove_file(&path)).map(drop),
        };
        if let Err(error) = published {
            self.journal.warn(format!("cannot write {}: {error}", path.display()));
        }
    }

    pub fn implied(&self) -> Implied {
        Implied(self.plan.subscribe())
    }

    pub fn brief(&self) -> Arc<Brief> {
        self.plan.borrow().brief.clone()
    }

    /// As the settings are on disk now, or why those are not in force.
    pub fn sound_brief(&self) -> Result<Arc<Brief>> {
        self.refresh();
        let fault = self.fault.lock().unwrap().clone();
        fault.map_or_else(|| Ok(self.brief()), |fault| Err(Error::msg(fault)))
    }

    /// It fails if the courier does not come up, dies, or fails at the errand.
    pub async fn ask(&self, errand: Errand) -> Result<Answer> {
        ensure!(!self.plan.borrow().brief.settings.is_empty(), "the courier has no settings");
        let _ = timeout(PATIENCE, self.line.subscribe().wait_for(Result::is_ok)).await;
        let line = self.line.borrow().clone();
        let line = line.map_err(Error::msg).context("the courier is not running")?;
        let (reply, answer) = oneshot::channel();
        let _ = line.send((errand, reply)).await;
        let answer = answer.await.ok().context("the courier ended before it answered")?;
        answer.map_err(|cause| Error::msg(printable(&cause)))
    }
}
