//! The thread that waits for the TPM, so that nothing else does: checkpoints and key rotation.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use vaultsudo_audit::Error;
use vaultsudo_audit::anchor::{Custody, Errand, Writer};

use crate::journal::Journal;
use crate::recorder::Recorder;

/// How long a stop waits for its checkpoint. Without one, the next start makes it.
const LAST_CHECKPOINT: Duration = Duration::from_secs(5);

/// How the key is kept, or what is wrong. None with no TPM.
pub type Condition = Option<Result<String, String>>;

#[derive(Clone)]
pub struct Anchor {
    orders: Sender<(Order, oneshot::Sender<Result<(), Error>>)>,
    condition: Arc<Mutex<Condition>>,
}

enum Order {
    Begin,
    Checkpoint,
    Insist,
    Rotate,
}

struct Keeper {
    custody: Custody,
    pen: Pen,
    journal: Journal,
    condition: Arc<Mutex<Condition>>,
}

/// The recorder, for a thread that may block.
struct Pen(Recorder, Handle);

impl Anchor {
    /// Call it before anything is recorded.
    pub async fn start(custody: Custody, recorder: Recorder, journal: Journal) -> Result<Self> {
        let (orders, queue) = channel();
        let anchor = Self { orders, condition: Arc::default() };
        let (pen, condition) = (Pen(recorder, Handle::current()), anchor.condition.clone());
        std::thread::spawn(move || Keeper { custody, pen, journal, condition }.serve(&queue));
        anchor.ask(Order::Begin).await?;
        Ok(anchor)
    }

    /// Returns once it is made or has failed. A failure goes to the journal and to `doctor`.
    pub async fn checkpoint(&self) {
        let _ = self.ask(Order::Checkpoint).await;
    }

    /// Makes one even if there is no new record, and fails if it cannot. Does nothing with no TPM.
    pub async fn insist_on_checkpoint(&self) -> Result<()> {
        self.ask(Order::Insist).await
    }

    pub async fn rotate(&self) -> Result<()> {
        self.ask(Order::Rotate).await?;
        // From here on, a copy that still holds the old key fails.
        self.checkpoint().await;
        Ok(())
    }

    pub async fn stop(&self) {
        let _ = tokio::time::timeout(LAST_CHECKPOINT, self.checkpoint()).await;
    }

    pub fn condition(&self) -> Condition {
        self.condition.lock().unwrap().clone()
    }

    async fn ask(&self, order: Order) -> Result<()> {
        let (done, result) = oneshot::channel();
        self.orders.send((order, done)).map_err(|_| anyhow!("the TPM's thread has ended"))?;
        Ok(result.await??)
    }
}

impl Keeper {
    fn serve(mut self, queue: &Receiver<(Order, oneshot::Sender<Result<(), Error>>)>) {
        loop {
            let (order, done) =
                match queue.recv_timeout(self.custody.interval().unwrap_or(Duration::MAX)) {
                    Ok(order) => order,
                    Err(RecvTimeoutError::Timeout) => (Order::Checkpoint, oneshot::channel().0),
                    Err(RecvTimeoutError::Disconnected) => return,
                };
            let _ = done.send(match order {
                Order::Begin => self.custody.begin(&self.pen),
                Order::Checkpoint => self.checkpoint(),
                Order::Insist => {
                    self.custody.insist();
                    self.checkpoint()
                }
                // So that one that fails does not put off the checkpoint that was due.
                Order::Rotate => {
                    self.custody.rotate(&self.pen).inspect_err(|_| drop(self.checkpoint()))
                }
            });
        }
    }

    fn checkpoint(&mut self) -> Result<(), Error> {
        let result = self.custody.checkpoint(&self.pen);
        let now = match &result {
            Ok(()) => self.custody.describe(),
            Err(error) => Some(Err(error.to_string())),
        };
        let before = std::mem::replace(&mut *self.condition.lock().unwrap(), now.clone());
        if let Some(Err(fault)) = now.filter(|now| before.as_ref() != Some(now)) {
            self.journal.warn(fault);
        }
        result
    }
}

impl Writer for Pen {
    fn run(&self, errand: Errand) -> Result<u64, Error> {
        let Self(recorder, runtime) = self;
        let work =
            recorder.with_chain(|chain| errand(chain).map(|records| (chain.head().0, records)));
        runtime.block_on(work).map_err(|error| Error::NotRecorded(format!("{error:#}")))
    }
}
