//! The one thread that writes the chain. All that queues up during an fsync shares the next.
//! What cannot be queued or written is counted, and the next commit begins with the counts.

mod losses;

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokio::sync::{oneshot, watch};
use vaultsudo_audit::{Chain, Error, Record};
use vaultsudo_common::record::{Entry, Event};

use self::losses::Losses;
use crate::journal::Journal;
use crate::limits;

/// Room for every open request to close at once.
const QUEUE: usize = limits::REQUESTS + 2 * limits::SESSIONS;
const FULL: &str = "too many records are waiting for the disk";

#[derive(Clone)]
pub struct Recorder {
    jobs: SyncSender<Box<Job>>,
    trouble: Arc<Mutex<Trouble>>,
    written: watch::Receiver<u64>,
}

#[derive(Default)]
struct Trouble {
    /// Set from a loss until its count is in the chain.
    fault: Option<String>,
    losses: Losses,
}

struct Job {
    entries: Vec<Entry>,
    done: oneshot::Sender<Result<(), String>>,
    errand: Option<Errand>,
}

/// Work that needs the chain itself. It returns the records that it wrote.
type Errand = Box<dyn FnOnce(&mut Chain) -> Vec<Record> + Send>;

/// Says what became of queued entries. Dropping it does not withdraw them.
pub struct Receipt(Option<oneshot::Receiver<Result<(), String>>>);

impl Recorder {
    pub fn start(chain: Chain, journal: Journal) -> Self {
        let (jobs, queue) = sync_channel(QUEUE);
        let trouble = Arc::<Mutex<_>>::default();
        let (last, written) = watch::channel(chain.head().0);
        let recorder = Self { jobs, trouble: trouble.clone(), written };
        std::thread::spawn(move || write(chain, &queue, &journal, &trouble, &last));
        recorder
    }

    /// The entries are written together or not at all, after everything queued before.
    pub fn queue(&self, entries: impl IntoIterator<Item = Entry>) -> Receipt {
        let (done, receipt) = oneshot::channel();
        let job = Job { entries: entries.into_iter().collect(), done, errand: None };
        let Err(TrySendError::Full(job) | TrySendError::Disconnected(job)) =
            self.jobs.try_send(Box::new(job))
        else {
            return Receipt(Some(receipt));
        };
        if !job.entries.is_empty() {
            let mut trouble = self.trouble.lock().unwrap();
            trouble.fault = Some(FULL.into());
            trouble.losses.count(job.entries);
        }
        Receipt(None)
    }

    /// A signed line that says where the chain ends.
    pub async fn witness(&self) -> Result<String> {
        self.with_chain(|chain| Ok((chain.witness(), Vec::new()))).await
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

    /// The number of the chain's last record.
    pub fn written(&self) -> watch::Receiver<u64> {
        self.written.clone()
    }

    /// Why records are being lost, if they are.
    pub fn fault(&self) -> Option<String> {
        self.trouble.lock().unwrap().fault.clone()
    }
}

impl Receipt {
    /// False if the queue was full.
    pub fn is_queued(&self) -> bool {
        self.0.is_some()
    }

    /// For an approval: `Ok` means that the entries are on disk.
    pub async fn durable(self) -> Result<(), String> {
        self.0.ok_or(FULL)?.await.unwrap_or_else(|_| Err(FULL.into()))
    }

    /// For a refusal, which stands whether or not the disk works.
    pub async fn settled(self) {
        let _ = tokio::time::timeout(limits::SLOW_DISK, self.durable()).await;
    }
}

fn write(
    mut chain: Chain,
    queue: &Receiver<Box<Job>>,
    journal: &Journal,
    trouble: &Mutex<Trouble>,
    last: &watch::Sender<u64>,
) {
    loop {
        // The counts are only in memory, so they do not wait for another record to come.
        let has_losses = !trouble.lock().unwrap().losses.is_empty();
        let first = match has_losses {
            true => queue.recv_timeout(limits::DISK_RETRY),
            false => queue.recv().map_err(Into::into),
        };
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        let mut jobs: Vec<_> = first.into_iter().chain(queue.try_iter().take(QUEUE)).collect();
        let entries = jobs.iter_mut().flat_map(|job| job.entries.drain(..)).collect();
        let result = commit(&mut chain, entries, journal, trouble);
        last.send_replace(chain.head().0);
        let mut errands = Vec::new();
        for job in jobs {
            let _ = job.done.send(result.clone());
            errands.extend(job.errand);
        }
        for errand in errands {
            errand(&mut chain).into_iter().for_each(|record| journal.mirror(record));
            last.send_replace(chain.head().0);
        }
    }
}

fn commit(
    chain: &mut Chain,
    mut entries: Vec<Entry>,
    journal: &Journal,
    trouble: &Mutex<Trouble>,
) -> Result<(), String> {
    entries.iter_mut().for_each(crate::secrets::redact);
    let earlier = std::mem::take(&mut trouble.lock().unwrap().losses);
    let new = entries.len();
    let mut all = Vec::from_iter(earlier.entries().chain(entries));
    let written = chain.append(&all).map_err(|error| error.to_string());

    let mut trouble = trouble.lock().unwrap();
    match &written {
        Ok(_) if trouble.losses.is_empty() => trouble.fault = None,
        Ok(_) => {}
        Err(cause) => {
            if new > 0 {
                journal.warn(format!("{new} record(s) could not be written: {cause}"));
            }
            trouble.fault = Some(cause.clone());
            trouble.losses.merge(earlier);
            trouble.losses.count(all.split_off(all.len() - new));
        }
    }
    drop(trouble);
    written.map(|records| records.into_iter().for_each(|record| journal.mirror(record)))
}

#[cfg(test)]
mod tests;
