//! The one thread that writes the chain. All that queues up during an fsync shares the next.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use vaultsudo_audit::Chain;
use vaultsudo_common::record::{Entry, Event};

use crate::journal::Journal;
use crate::limits;

/// Room for every open request to close at once.
const QUEUE: usize = limits::REQUESTS + 2 * limits::SESSIONS;

#[derive(Clone)]
pub struct Recorder {
    jobs: SyncSender<Box<Job>>,
    fault: Arc<Mutex<Option<String>>>,
}

struct Job {
    entries: Vec<Entry>,
    done: oneshot::Sender<Result<(), String>>,
}

/// Says what became of queued entries. Dropping it does not withdraw them.
pub struct Receipt(oneshot::Receiver<Result<(), String>>);

impl Recorder {
    pub fn start(chain: Chain, journal: Journal) -> Self {
        let (jobs, queue) = sync_channel(QUEUE);
        let fault = Arc::<Mutex<_>>::default();
        let recorder = Self { jobs, fault: fault.clone() };
        std::thread::spawn(move || write(chain, &queue, &journal, &fault));
        recorder
    }

    /// The entries are written together or not at all, after everything queued before.
    pub fn queue(&self, entries: impl IntoIterator<Item = Entry>) -> Receipt {
        let (done, receipt) = oneshot::channel();
        // A full queue drops `done`, which the receipt reports.
        let _ = self.jobs.try_send(Box::new(Job { entries: entries.into_iter().collect(), done }));
        Receipt(receipt)
    }

    /// Queues an event that belongs to no session.
    pub fn note(&self, event: Event) -> Receipt {
        self.queue([Entry { session: None, uid: None, event }])
    }

    pub async fn flush(&self) {
        self.queue([]).settled().await;
    }

    /// Why the latest write failed, if it did.
    pub fn fault(&self) -> Option<String> {
        self.fault.lock().unwrap().clone()
    }
}

impl Receipt {
    /// For an approval: `Ok` means that the entries are on disk.
    pub async fn durable(self) -> Result<(), String> {
        self.0.await.unwrap_or_else(|_| Err("too many records are waiting for the disk".into()))
    }

    /// For a refusal, which stands whether or not the disk works.
    pub async fn settled(self) {
        let _ = tokio::time::timeout(limits::SLOW_DISK, self.0).await;
    }
}

fn write(
    mut chain: Chain,
    queue: &Receiver<Box<Job>>,
    journal: &Journal,
    fault: &Mutex<Option<String>>,
) {
    while let Ok(first) = queue.recv() {
        let mut jobs: Vec<_> = std::iter::once(first).chain(queue.try_iter().take(QUEUE)).collect();
        let entries: Vec<_> = jobs.iter_mut().flat_map(|job| job.entries.drain(..)).collect();
        let mut result = Ok(());
        if !entries.is_empty() {
            result = chain
                .append(&entries)
                .map(|records| records.into_iter().for_each(|record| journal.mirror(record)))
                .map_err(|error| error.to_string());
            if let Err(cause) = &result {
                journal.warn(format!("{} record(s) could not be written: {cause}", entries.len()));
            }
            *fault.lock().unwrap() = result.clone().err();
        }
        for job in jobs {
            let _ = job.done.send(result.clone());
        }
    }
}
