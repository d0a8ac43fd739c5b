//! Counts the connections that the rules allow and what models take, and hands that to the supervisor
//! for the record. That outlasts the gateway at a session's end, so nothing waits here for a batch
//! to fill.

use std::sync::Mutex;

use tokio::sync::Notify;
use vaultsudo_common::Action;
use vaultsudo_common::activity::Activity;
use vaultsudo_common::spending::Spending;
use vaultsudo_common::warden::FromGateway;

use crate::supervisor::Supervisor;

#[derive(Default)]
pub struct Tally {
    batch: Mutex<Activity>,
    grew: Notify,
}

impl Tally {
    pub fn count(&self, action: Action) {
        self.batch.lock().unwrap().connected(action, 1);
        self.grew.notify_one();
    }

    pub fn spend(&self, rows: Spending) {
        self.batch.lock().unwrap().models.merge(rows);
        self.grew.notify_one();
    }

    pub async fn report(&self, supervisor: &Supervisor) {
        loop {
            self.grew.notified().await;
            let Activity { connects, models, lost, .. } =
                std::mem::take(&mut *self.batch.lock().unwrap());
            if !models.is_empty() {
                supervisor.notify(FromGateway::Spent(models)).await;
            }
            if !connects.is_empty() {
                supervisor.notify(FromGateway::Allowed { connects, lost: lost.connects }).await;
            }
        }
    }
}
