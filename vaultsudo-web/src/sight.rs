//! Root's server can see every user, and an approver may see only those whom they answer for. So
//! each call to the daemon that is made for one names their users, and the daemon leaves out the rest.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use vaultsudo_common::client::Command;

use crate::answer::Failure;
use crate::logins::Who;

tokio::task_local! {
    /// None is all that the server's user can see.
    static USERS: Option<Vec<u32>>;
}

/// A task that `work` spawns is not covered, and must come through here itself.
pub async fn of<T>(who: &Who, work: impl Future<Output = T>) -> T {
    let users = match who {
        Who::Approver(it) if rustix::process::geteuid().is_root() => Some(it.users.clone()),
        _ => None,
    };
    USERS.scope(users, work).await
}

fn users() -> Option<Vec<u32>> {
    USERS.try_with(Clone::clone).ok().flatten()
}

pub fn covers(uid: Option<u32>) -> bool {
    vaultsudo_audit::is_among(users().as_deref(), uid)
}

pub fn narrow(command: &Command) -> Option<Command> {
    users().map(|users| Command::Among { users, command: Box::new(command.clone()) })
}

/// Stands before the routes that do not tell users apart.
pub async fn require_whole(request: Request, next: Next) -> Result<Response, Failure> {
    if users().is_some() {
        let cause = "this covers every user of the machine, so only root may use it. Ask root.";
        return Err(Failure::new(StatusCode::FORBIDDEN, cause));
    }
    Ok(next.run(request).await)
}
