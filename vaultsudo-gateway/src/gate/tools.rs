//! From a tool call to its verdict. The daemon decides each, since it alone knows the scope.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use vaultsudo_common::request::Decision;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::tool::{Judgement, Name, Order, Report, Via};
use vaultsudo_common::warden::{FromGateway, Task};
use vaultsudo_tools::{Json, classify};

use super::{GRACE, Gate, WATCH, stopped};
use crate::client::Client;

/// How long a call waits for a daemon that is restarting.
const RESTART: Duration = Duration::from_secs(10);

impl Gate {
    /// Says whether the walls judge what the call does. The error is for the agent, and is safe to print.
    pub async fn judge_call(
        &self,
        client: &Client,
        name: Name,
        arguments: &Json,
        via: Via,
    ) -> Result<bool, String> {
        let wish = format!("call {name}");
        let call = classify(name, arguments, via, &self.context)
            .map_err(|cause| format!("cannot {wish}: {cause}"))?;
        let is_walled = call.is_walled;
        let order = Order::Call { call: call.into(), patience_ms: None };
        self.order(client, order, &wish).await.map(|_| is_walled)
    }

    /// `wish` finishes the sentence "could not ask to …".
    pub async fn order(
        &self,
        client: &Client,
        order: Order,
        wish: &str,
    ) -> Result<Judgement, String> {
        let caller =
            self.supervisor.call(FromGateway::WhoConnected { cookie: client.cookie }).await;
        let task = Task::Tool { order, processes: caller.unwrap_or_default().processes };
        let deadline = BootTime::after(self.hold.saturating_add(GRACE + RESTART));
        // Leaving the exchange hangs up on the daemon, which cancels the request.
        let judgement = tokio::select! {
            biased;
            judgement = self.persist(task) => judgement,
            ending = self.watch(Some(client), deadline) => Err(ending),
        };
        match judgement.map_err(|decision| decision.explain(wish))? {
            judgement if judgement.may_run() => Ok(judgement),
            judgement => Err(judgement.message),
        }
    }

    /// The daemon gives no answer, and hangs up once it has taken the report.
    pub async fn report_result(&self, report: Report) {
        let task = Task::Tool { order: Order::Report(report), processes: Vec::new() };
        _ = timeout(GRACE, self.exchange::<()>(task)).await;
    }

    async fn persist(&self, task: Task) -> Result<Judgement, Decision> {
        let patience = BootTime::after(RESTART);
        loop {
            match self.exchange(task.clone()).await {
                Ok((_, judgement)) => return Ok(judgement),
                Err(error) if patience.has_passed() => return Err(stopped(error)),
                Err(_) => sleep(WATCH).await,
            }
        }
    }
}
