//! The one thread that writes the chain. All that queues up during an fsync shares the next.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use vaultsudo_audit::{Chain, Error, Record};
use vaultsudo_common::record::{Entry, Event};

use crate::journal::Journal;
use crate::limits;

/// Room for every open request to close at once.
const QUEUE: usize = limits::REQUESTS + 2 * limits::SESSIONS;
const FULL: &str = "too many records are waiting for the disk";

#[derive(Clone)]
pub struct Recorder {
    jobs: SyncSender<Box<Job>>,
    fault: Arc<Mutex<Option<String>>>,
}

struct Job {
    entries: Vec<Entry>,
    done: oneshot::Sender<Result<(), String>>,
    errand: Option<Errand>,
}

/// Work that needs the chain itself. It returns the records that it wrote.
type Errand = Box<dyn FnOnce(&mut Chain) -> Vec<Record> + Send>;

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
        let job = Job { entries: entries.into_iter().collect(), done, errand: None };
        let _ = self.jobs.try_send(Box::new(job));
        Receipt(receipt)
    }

    /// Runs `job` on the writer's thread, after everything queued before, and mirrors the records
    /// that it returns. Approvals wait meanwhile, so it must not be slow.
    pub async fn with_chain<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Chain) -> Result<(T, Vec<Record>), Error> + Send + 'static,
    ) -> Result<T> {
        let (answer, result) = oneshot::channel();
        let errand: Errand = Box::new(move |chain| {
            let mut records = Vec::new();
            let _ = answer.send(job(chain).map(|(value, written)| {
                records = written;
                value
            }));
            records
        });
        let job = Job { entries: Vec::new(), done: oneshot::channel().0, errand: Some(errand) };
        let _ = self.jobs.try_send(Box::new(job));
        Ok(result.await.ok().context(FULL)??)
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
        self.0.await.unwrap_or_else(|_| Err(FULL.into()))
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
        let mut entries: Vec<_> = jobs.iter_mut().flat_map(|job| job.entries.drain(..)).collect();
        entries.iter_mut().for_each(crate::secrets::redact);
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
        let mut errands = Vec::new();
        for job in jobs {
            let _ = job.done.send(result.clone());
            errands.extend(job.errand);
        }
        for errand in errands {
            errand(&mut chain).into_iter().for_each(|record| journal.mirror(record));
        }
    }
}
