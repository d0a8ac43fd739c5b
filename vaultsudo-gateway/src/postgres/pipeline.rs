//! Sends messages to the server, and waits for it.

use super::message::put;
use super::names::{OWN, PORTAL, STATEMENT};
use super::replies::Awaited;
use super::session::Session;
use super::{REFUSED, UNREADABLE, header};
use crate::sql::{Break, Duplex};

impl Session<'_, '_> {
    pub fn send(&mut self, message: &[u8], awaited: Awaited) {
        self.wire.server.outbox.extend_from_slice(message);
        self.awaited.push_back(awaited);
        self.is_in_pipeline = true;
    }

    pub fn refuse(&mut self, reason: String) {
        put(&mut self.wire.server.outbox, b'P', &[OWN, b"\0", REFUSED, &[0; 3]]);
        self.send(&[], Awaited::Refusal(reason));
    }

    /// Under a name, since the client may still need the unnamed statement and portal.
    pub fn inject(&mut self, statements: &[&str]) {
        for statement in statements {
            let out = &mut self.wire.server.outbox;
            put(out, b'C', &[&[PORTAL], OWN, b"\0"]);
            put(out, b'C', &[&[STATEMENT], OWN, b"\0"]);
            put(out, b'P', &[OWN, b"\0", statement.as_bytes(), &[0; 3]]);
            put(out, b'B', &[OWN, b"\0", OWN, &[0; 7]]);
            put(out, b'E', &[OWN, &[0; 5]]);
            self.awaited.extend((0..5).map(|_| Awaited::Own));
        }
    }

    /// Runs statements to their end, unseen by the client.
    pub async fn aside(&mut self, statements: &[&str]) -> Result<(), Break> {
        self.inject(statements);
        put(&mut self.wire.server.outbox, b'S', &[]);
        self.is_aside = true;
        self.await_ready().await
    }

    pub async fn await_ready(&mut self) -> Result<(), Break> {
        self.awaited.push_back(Awaited::Ready);
        self.settle().await?;
        (self.is_in_pipeline, self.has_failed, self.is_unsettled) = Default::default();
        (self.is_aside, self.prefix) = Default::default();
        self.guard.ready(self.status);
        if self.status == b'I' {
            self.names.end_transaction();
        }
        Ok(())
    }

    /// Waits for the replies to a pipeline so far, and returns whether it goes on.
    pub async fn catch_up(&mut self) -> Result<bool, Break> {
        put(&mut self.wire.server.outbox, b'H', &[]);
        self.settle().await?;
        Ok(!self.has_failed)
    }

    /// Waits for every reply. Meanwhile the client can send only the data of a `COPY`.
    async fn settle(&mut self) -> Result<(), Break> {
        self.hear()?;
        while !self.awaited.is_empty() {
            match header(&self.wire.client) {
                _ if !self.is_copying => self.turn(false).await?,
                Ok(None) => self.turn(true).await?,
                Ok(Some((b'd', size))) => self.stream(size, true).await?,
                Ok(Some((b'S' | b'H', size))) => self.stream(size, false).await?,
                Ok(Some((b'c' | b'f', size))) => {
                    self.is_copying = false;
                    self.stream(size, true).await?;
                    put(&mut self.wire.server.outbox, b'H', &[]);
                }
                _ => return Err(UNREADABLE),
            }
        }
        self.unanswered = 0;
        Ok(())
    }

    /// Passes on or drops one message of the client's, of any size.
    pub async fn stream(&mut self, mut left: usize, is_passed: bool) -> Result<(), Break> {
        loop {
            let Duplex { client, server } = &mut *self.wire;
            client.pass(&mut left, is_passed.then_some(server));
            if left == 0 {
                return Ok(());
            }
            self.turn(true).await?;
        }
    }
}
