//! The tasks of one connection, which end with it however it ends.

use hyper::rt::Executor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub struct Tasks {
    end: CancellationToken,
    tunnels: TaskTracker,
}

/// Dropping it ends the tasks.
pub struct Scope {
    _end: DropGuard,
    tasks_end: CancellationToken,
    tunnels: TaskTracker,
}

impl Tasks {
    pub fn new() -> (Self, Scope) {
        let (end, tunnels) = (CancellationToken::new(), TaskTracker::new());
        let scope = Scope {
            _end: end.clone().drop_guard(),
            tasks_end: end.clone(),
            tunnels: tunnels.clone(),
        };
        (Self { end, tunnels }, scope)
    }

    /// For what carries the connection on after its HTTP is over. It gives `None` if it breaks.
    pub fn tunnel(&self, carry: impl Future<Output = Option<()>> + Send + 'static) {
        let end = self.end.clone();
        self.execute(
            self.tunnels.track_future(async move { carry.await.unwrap_or_else(|| end.cancel()) }),
        );
    }
}

impl Scope {
    /// Whether they ended in order.
    pub async fn tunnels(&self) -> bool {
        self.tunnels.close();
        self.tunnels.wait().await;
        !self.tasks_end.is_cancelled()
    }
}

impl<F: Future + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let end = self.end.clone();
        tokio::spawn(async move { drop(end.run_until_cancelled(task).await) });
    }
}
