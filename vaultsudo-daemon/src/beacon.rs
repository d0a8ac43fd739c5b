//! Sends checkpoints to the journal. Once one has left the machine, the records before it can no
//! longer be cut or rewritten unnoticed. It waits for no TPM.

use std::time::Duration;

use crate::journal::Journal;
use crate::limits;
use crate::recorder::Recorder;

#[derive(Clone)]
pub struct Beacon {
    pub recorder: Recorder,
    pub journal: Journal,
}

impl Beacon {
    /// Also while nothing is recorded, so that a host that falls silent stands out.
    pub async fn shine(self, interval: Duration) {
        loop {
            self.flash().await;
            tokio::time::sleep(interval).await;
        }
    }

    pub async fn stop(&self) {
        let _ = tokio::time::timeout(limits::SLOW_DISK, self.flash()).await;
    }

    async fn flash(&self) {
        match self.recorder.witness().await {
            Ok(line) => self.journal.checkpoint(line),
            Err(error) => self.journal.warn(format!("a checkpoint was not sent: {error:#}")),
        }
    }
}
