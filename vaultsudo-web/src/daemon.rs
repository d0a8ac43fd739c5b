//! The daemon's public socket, through which all is done.

use std::io::{self, ErrorKind};

use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use vaultsudo_audit::Record;
use vaultsudo_common::approver::{Order, Response};
use vaultsudo_common::client::{Command, Reply, Search, Searched};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::wire;

use crate::answer::Failure;
use crate::sight;

/// The daemon lets a user read the chain only so many times at once, and they may use a terminal too.
const SEARCHES: usize = 2;

pub struct Daemon {
    pub layout: Layout,
    searches: Semaphore,
}

/// One command, and the replies to it.
pub struct Call(UnixStream);

impl Daemon {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { layout, searches: Semaphore::new(SEARCHES) }
    }

    pub async fn call(&self, command: &Command) -> Result<Call, Failure> {
        let socket = wire::connect(&self.layout.socket()).and_then(|socket| {
            socket.set_nonblocking(true)?;
            UnixStream::from_std(socket)
        });
        let socket = socket.map_err(|error| gone(&error))?;
        let narrowed = sight::narrow(command);
        // A daemon that hung up first may have left its reason to be read.
        let _ = wire::send_async(&socket, narrowed.as_ref().unwrap_or(command), &[]).await;
        Ok(Call(socket))
    }

    pub async fn one(&self, command: &Command) -> Result<Reply, Failure> {
        self.call(command).await?.reply().await
    }

    pub async fn done(&self, command: &Command) -> Result<(), Failure> {
        matches!(self.one(command).await?, Reply::Done).then_some(()).ok_or_else(mismatch)
    }

    pub(crate) async fn approvers(&self, order: Order) -> Result<Response, Failure> {
        match self.one(&Command::Approvers(Box::new(order))).await? {
            Reply::Approvers(response) => Ok(response),
            _ => Err(mismatch()),
        }
    }

    /// What `pick` finds in the replies before [`Reply::Done`].
    pub async fn list<T>(
        &self,
        command: &Command,
        pick: impl Fn(Reply) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        let (call, mut all) = (self.call(command).await?, Vec::new());
        loop {
            match call.reply().await? {
                Reply::Done => return Ok(all),
                reply => all.extend(pick(reply)),
            }
        }
    }

    /// One page, which may be empty though older records match.
    pub async fn search(&self, query: Search) -> Result<(Vec<Record>, Searched), Failure> {
        let _turn = self.searches.acquire().await;
        let (call, mut records) = (self.call(&Command::AuditSearch(query)).await?, Vec::new());
        loop {
            match call.reply().await? {
                Reply::Record(line) => records.push(Record::parse(&line).map_err(|_| mismatch())?),
                Reply::Searched(searched) => return Ok((records, searched)),
                _ => return Err(mismatch()),
            }
        }
    }

    /// The newest match, however far back it is.
    pub async fn newest(&self, mut query: Search) -> Result<Option<Record>, Failure> {
        query.limit = 1;
        loop {
            let (mut records, searched) = self.search(query.clone()).await?;
            if !records.is_empty() || searched.next.is_none() {
                return Ok(records.pop());
            }
            query.before = searched.next;
        }
    }

    /// The number of the chain's last record.
    pub(crate) async fn last(&self) -> Result<u64, Failure> {
        Ok(self.search(Search { before: Some(0), limit: 1, ..Search::default() }).await?.1.last)
    }

    pub(crate) async fn token(&self, renew: bool) -> Result<Option<String>, Failure> {
        match self.one(&Command::WebToken { renew }).await? {
            Reply::WebToken(token) => Ok(token),
            _ => Err(mismatch()),
        }
    }
}

impl Call {
    /// A refusal is a failure. Dropping the future loses what it had read.
    pub async fn reply(&self) -> Result<Reply, Failure> {
        // Replies that are ready one after another must not keep other clients waiting.
        tokio::task::coop::consume_budget().await;
        match wire::receive_async(&self.0, wire::LARGE).await {
            Ok((Reply::Refused(reason), _)) => Err(Failure::refused(reason)),
            Ok((reply, _)) => Ok(reply),
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(mismatch()),
            Err(error) => Err(gone(&error)),
        }
    }

    pub(crate) async fn record(&self) -> Result<Record, Failure> {
        let Reply::Record(line) = self.reply().await? else { return Err(mismatch()) };
        Record::parse(&line).map_err(|_| mismatch())
    }
}

pub fn mismatch() -> Failure {
    Failure::unavailable("the daemon is of another version. Restart it, and `vaultsudo web`.")
}

fn gone(error: &io::Error) -> Failure {
    Failure::unavailable(format!("cannot reach the daemon ({error}). See `vaultsudo doctor`."))
}
