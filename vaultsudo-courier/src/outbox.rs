//! One receiver, and the thread that sends to it. A slow one holds up no other.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use vaultsudo_audit::Record;
use vaultsudo_common::courier::{Kind, Receiver, State};

use crate::alert::Alert;
use crate::desk::Setup;
use crate::ledger::{self, Ledger};
use crate::queue::Queue;
use crate::services::{Address, otlp};

pub struct Outbox {
    pub name: String,
    inner: Mutex<Inner>,
    stirred: Condvar,
}

struct Inner {
    address: Address,
    queue: Queue,
    ledger: Ledger,
    is_closed: bool,
}

impl Outbox {
    pub fn open(receiver: &Receiver, setup: &Arc<Setup>) -> Arc<Self> {
        let inner = Inner {
            address: Address { receiver: receiver.clone(), setup: setup.clone() },
            queue: Queue::new(receiver.kind),
            ledger: Ledger::new(),
            is_closed: false,
        };
        let (name, inner) = (receiver.name.clone(), Mutex::new(inner));
        let outbox = Arc::new(Self { name, inner, stirred: Condvar::new() });
        let sender = outbox.clone();
        thread::spawn(move || sender.send_all());
        outbox
    }

    /// Takes on new settings, if they are this receiver's.
    pub fn readdress(&self, receiver: &Receiver, setup: &Arc<Setup>) -> bool {
        let mut inner = self.lock();
        let is_mine = (&self.name, inner.address.receiver.kind) == (&receiver.name, receiver.kind);
        if is_mine {
            inner.address = Address { receiver: receiver.clone(), setup: setup.clone() };
            inner.ledger.forgive();
            self.stirred.notify_one();
        }
        is_mine
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.stirred.notify_one();
    }

    pub fn post(&self, alerts: &[Alert]) {
        let Inner { address: Address { receiver, .. }, queue, ledger, .. } = &mut *self.lock();
        let allowance = ledger.allowance(receiver.per_minute());
        let heard =
            alerts.iter().filter(|it| receiver.hears(it.topic) && receiver.hears_of(it.uid));
        heard.for_each(|alert| queue.push(alert, allowance));
        self.stirred.notify_one();
    }

    fn send_all(&self) {
        while let Some((address, alert)) = self.next() {
            let attempt = address.alert(&alert);
            let is_final = |status| status < 500 && !matches!(status, 408 | 429);
            let mut inner = self.lock();
            if self.logged(&mut inner.ledger, |it| it.note(&attempt, 1, is_final)).is_none() {
                inner.queue.remove(&alert.id);
            }
        }
    }

    /// Waits until there is an alert, and the receiver may be sent one.
    fn next(&self) -> Option<(Address, Alert)> {
        let mut inner = self.lock();
        while !inner.is_closed {
            let per_minute = inner.address.receiver.per_minute();
            let wait = inner.ledger.wait(per_minute);
            if !wait.is_zero() {
                inner = self.stirred.wait_timeout(inner, wait).unwrap().0;
            } else if let Some(alert) = inner.queue.next(SystemTime::now()) {
                inner.ledger.spend(per_minute);
                return Some((inner.address.clone(), alert));
            } else {
                inner = self.stirred.wait(inner).unwrap();
            }
        }
        None
    }

    /// One attempt. Gives the pause if it is to be made again.
    pub fn export(&self, records: &[Record], head: Option<&str>) -> Option<Duration> {
        let address = self.lock().address.clone();
        let logs = otlp::logs(address.receiver.export()?, records, head);
        if logs.is_empty() { None } else { self.send_logs(&address, &logs) }
    }

    fn send_logs(&self, address: &Address, logs: &[Value]) -> Option<Duration> {
        let (attempt, count) = (address.logs(logs), logs.len() as u64);
        // Only these blame the records. With a wrong token or url they wait, so none is lost.
        let is_final = |status| matches!(status, 400 | 413);
        // The agent writes much of a record, and a bad one must not take its neighbours with it.
        if count > 1 && attempt.as_ref().is_ok_and(|response| is_final(response.status)) {
            let (first, second) = logs.split_at(logs.len() / 2);
            return self.send_logs(address, first).or_else(|| self.send_logs(address, second));
        }
        self.logged(&mut self.lock().ledger, |ledger| {
            let pause = ledger.note(&attempt, count, is_final);
            if let Some((rejected, cause)) = attempt.ok().as_ref().and_then(otlp::rejected) {
                let rejected = rejected.min(count);
                ledger.sent -= rejected;
                ledger.refused += rejected;
                ledger.fault = Some(cause);
            }
            pause
        })
    }

    /// It goes past the queue, and is not tried again.
    pub fn test(&self) -> State {
        let (address, alert) = (self.lock().address.clone(), Alert::test());
        let mut attempt = address.alert(&alert);
        if address.receiver.kind == Kind::PagerDuty && ledger::fault(&attempt).is_none() {
            attempt = address.alert(&Alert { closes: true, ..alert });
        }
        let rejected = attempt.as_ref().ok().and_then(otlp::rejected);
        let fault = ledger::fault(&attempt).or(rejected.map(|(_, cause)| cause));
        let mut inner = self.lock();
        inner.ledger.fault.clone_from(&fault);
        let summary = match (&fault, attempt) {
            (None, Ok(response)) => {
                inner.ledger.forgive();
                self.stirred.notify_one();
                format!("{address} took it, with status {}", response.status)
            }
            _ => format!("{address} did not take it"),
        };
        State { receiver: self.name.clone(), summary, fault }
    }

    pub fn state(&self) -> State {
        let Inner { address, queue, ledger, .. } = &*self.lock();
        let mut summary = format!("{address}, {} sent", ledger.sent);
        let dropped = queue.dropped + ledger.refused;
        let counts =
            [(queue.len() as u64, "waiting"), (queue.folded, "folded"), (dropped, "dropped")];
        for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
            summary += &format!(", {count} {what}");
        }
        State { receiver: self.name.clone(), summary, fault: ledger.fault.clone() }
    }

    /// Says when a receiver begins to fail, and when it recovers. The cause may quote a secret.
    fn logged<T>(&self, ledger: &mut Ledger, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let (name, was_failing) = (&self.name, ledger.fault.is_some());
        let result = change(ledger);
        let news = match (was_failing, ledger.fault.is_some()) {
            (false, true) => "fails; `sudo vaultsudo doctor` gives the cause",
            (true, false) => "works again",
            _ => return result,
        };
        let line = format!("vaultsudo-courier: receiver {name} {news}\n");
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
        result
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap()
    }
}
