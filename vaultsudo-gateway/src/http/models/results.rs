//! Reports what came of allowed calls, which a client tells the model in its next request. The request
//! is not held for this.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::spawn_blocking;
use vaultsudo_common::tool::Name;
use vaultsudo_models::{MAX_CALLS, results};

use crate::Gateway;
use crate::http::body::Body;

/// A longer request is not read, nor more than so many at once.
const REQUEST_BYTES: usize = 16 << 20;
const READERS: usize = 4;

/// The calls whose results are still to come. Each is reported once, however often its request is sent.
pub struct Awaited {
    /// With what a result may name each by.
    calls: Mutex<VecDeque<(Vec<String>, Name)>>,
    readers: Arc<Semaphore>,
}

/// A copy of a request's body, which is read once that has been sent.
struct Duplicate {
    gateway: Arc<Gateway>,
    bytes: Vec<u8>,
    seat: Option<OwnedSemaphorePermit>,
    reporting: Option<oneshot::Sender<()>>,
}

impl Default for Awaited {
    fn default() -> Self {
        Self { calls: Mutex::default(), readers: Semaphore::new(READERS).into() }
    }
}

impl Awaited {
    pub(super) fn add(&self, labels: Vec<String>, name: Name) {
        let mut calls = self.calls.lock().unwrap();
        calls.push_front((labels, name));
        calls.truncate(MAX_CALLS);
    }

    fn take(&self, label: &String) -> Option<Name> {
        let mut calls = self.calls.lock().unwrap();
        let at = calls.iter().position(|(labels, _)| labels.contains(label))?;
        calls.remove(at).map(|(_, name)| name)
    }
}

/// `reporting` is dropped once the daemon has all that the body reports.
pub fn watch(gateway: &Arc<Gateway>, body: Body, reporting: oneshot::Sender<()>) -> Body {
    let Awaited { calls, readers } = &gateway.awaited;
    let is_due = !calls.lock().unwrap().is_empty();
    let Some(seat) = readers.clone().try_acquire_owned().ok().filter(|_| is_due) else {
        return body;
    };
    let (seat, reporting) = (Some(seat), Some(reporting));
    let mut copy = Duplicate { gateway: gateway.clone(), bytes: Vec::new(), seat, reporting };
    body.inspect_frame(move |frame| copy.add(frame.data_ref().map_or(&[], |it| it))).boxed_unsync()
}

impl Duplicate {
    fn add(&mut self, bytes: &[u8]) {
        let room = REQUEST_BYTES - self.bytes.len();
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

impl Drop for Duplicate {
    fn drop(&mut self) {
        let (gateway, seat) = (self.gateway.clone(), self.seat.take());
        let request = std::mem::take(&mut self.bytes);
        let reading = spawn_blocking(move || {
            let mut reports = Vec::new();
            for result in results(&request) {
                if let Some(name) = gateway.awaited.take(&result.of) {
                    let content = result.content.as_bytes();
                    reports.push(vaultsudo_tools::report(name, result.failed, content));
                }
            }
            drop(seat);
            reports
        });
        let (gateway, reporting) = (self.gateway.clone(), self.reporting.take());
        tokio::spawn(async move {
            for report in reading.await.unwrap_or_default() {
                gateway.gate.report_result(report).await;
            }
            drop(reporting);
        });
    }
}
