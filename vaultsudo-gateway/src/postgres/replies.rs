//! The server's side. Each message that was sent awaits its reply in a queue, which tells the
//! client's replies from the gateway's own, and what an error has undone.

use super::message::{self, HEADER};
use super::names::Undo;
use super::session::Session;
use super::{UNREADABLE, header, take};
use crate::sql::Break;
use crate::sql::fields::Fields;

/// In these, a character's second byte can be a backslash.
const ODD_ENCODINGS: [&[u8]; 7] =
    [b"SJIS", b"SHIFT_JIS_2004", b"BIG5", b"GBK", b"GB18030", b"UHC", b"JOHAB"];

pub enum Awaited {
    /// To a `Parse`, a `Bind` or a `Close`.
    Naming(Undo),
    Description,
    Completion,
    /// The completion of SQL's `PREPARE`.
    Definition(Undo),
    /// To one of the gateway's own messages.
    Own,
    /// An error, in whose place the client gets this text.
    Refusal(String),
    /// `ReadyForQuery`. Nothing more is sent until it comes.
    Ready,
}

impl Session<'_, '_> {
    /// Waits until some bytes have moved, and deals with the server's.
    pub async fn turn(&mut self, hear_client: bool) -> Result<(), Break> {
        self.wire.turn(hear_client, true).await?;
        self.hear()
    }

    pub fn hear(&mut self) -> Result<(), Break> {
        loop {
            let is_own = matches!(self.awaited.front(), Some(Awaited::Own));
            let (server, client) = (&mut self.wire.server, &mut self.wire.client);
            server.pass(&mut self.streaming, (!is_own).then_some(client));
            match header(server)? {
                // Rows are passed on as they come.
                Some((b'D' | b'd', size)) => self.streaming = size,
                _ => match take(server)? {
                    Some(message) => self.reply(&message)?,
                    None => return Ok(()),
                },
            }
        }
    }

    fn reply(&mut self, message: &[u8]) -> Result<(), Break> {
        let body = &message[HEADER..];
        let is_passed = match (message[0], self.awaited.front()) {
            (b'1' | b'2' | b'3' | b'C', Some(Awaited::Own)) => {
                self.awaited.pop_front();
                false
            }
            (b'1' | b'2' | b'3', Some(Awaited::Naming(_)))
            | (b'T' | b'n', Some(Awaited::Description))
            | (b'C' | b'I' | b's', Some(Awaited::Completion | Awaited::Definition(_))) => {
                self.awaited.pop_front();
                true
            }
            (b'Z', Some(Awaited::Ready)) => {
                self.awaited.pop_front();
                self.status = *body.first().ok_or(UNREADABLE)?;
                false
            }
            (b'1' | b'2' | b'3' | b'Z' | b'W', _) => {
                return Err(Break::Malformed("its server answered out of turn"));
            }
            (b'E', _) => {
                self.fail(body);
                false
            }
            (b'G', _) => {
                self.is_copying = true;
                true
            }
            (b'K', _) => {
                self.guard.backend = Fields(body).array().map(i32::from_be_bytes);
                true
            }
            (b'S', _) => self.setting(body).ok_or(UNREADABLE)?,
            _ => true,
        };
        if is_passed {
            self.wire.client.outbox.extend_from_slice(message);
        }
        Ok(())
    }

    /// The server skips all that follows, up to the next `Sync`.
    fn fail(&mut self, body: &[u8]) {
        let out = &mut self.wire.client.outbox;
        match self.awaited.front() {
            Some(Awaited::Refusal(text)) => message::put_error(out, "ERROR", text),
            _ if self.is_aside => {}
            _ => message::put(out, b'E', &[&message::shifted(body, self.prefix)]),
        }
        for awaited in std::mem::take(&mut self.awaited).into_iter().rev() {
            match awaited {
                Awaited::Naming(undo) | Awaited::Definition(undo) => _ = self.names.swap(undo),
                Awaited::Ready => self.awaited.push_back(Awaited::Ready),
                _ => {}
            }
        }
        (self.has_failed, self.is_copying) = (true, false);
    }

    /// Returns whether the client should hear of it. Doubt stays, since a `RESET` within a pipeline
    /// could bring the odd value back before the server reports it.
    fn setting(&mut self, body: &[u8]) -> Option<bool> {
        let mut fields = Fields(body);
        match (fields.string()?, fields.string()?) {
            (b"standard_conforming_strings", value) => self.link.odd_backslashes |= value != b"on",
            (b"client_encoding", value) => self.link.odd_encoding |= ODD_ENCODINGS.contains(&value),
            (b"default_transaction_read_only", on) => return Some(self.guard.report(on == b"on")),
            _ => {}
        }
        Some(true)
    }
}
