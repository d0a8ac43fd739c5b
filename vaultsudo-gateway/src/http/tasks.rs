//! The tasks of one connection, which end with it however it ends.

use hyper::rt::Executor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub struct Tasks {
    end: CancellationToken,
    tunnels: TaskTracker,
}

/// Dropping it ends the tasks.
pub struct Scope(Tasks);

impl Tasks {
    pub fn new() -> (Self, Scope) {
        let tasks = Self { end: CancellationToken::new(), tunnels: TaskTracker::new() };
        (tasks.clone(), Scope(tasks))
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
        let Tasks { end, tunnels } = &self.0;
        tunnels.close();
        tunnels.wait().await;
        !end.is_cancelled()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.0.end.cancel();
    }
}

impl<F: Future + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let end = self.end.clone();
        tokio::spawn(async move { drop(end.run_until_cancelled(task).await) });
    }
}
