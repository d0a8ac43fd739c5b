//! Moves packets, and follows a reply to its end.

use bytes::Buf;

use super::UNREADABLE;
use super::packet::{self, EOF, ERROR, FULL, HEADER, OK};
use super::session::{QUERY, Session};
use crate::sql::fields::Fields;
use crate::sql::{Break, Duplex, MESSAGE_BYTES, TOO_LARGE};

const MORE_RESULTS: u16 = 8;
const CURSOR_EXISTS: u16 = 0x40;
/// Enough for any status.
const START_BYTES: usize = 1024;
/// Enough for any row that the gateway asks for itself.
pub const ASIDE_BYTES: usize = 2 << 20;

/// A packet of the server's that has gone by.
pub struct Passed {
    start: Vec<u8>,
    pub sequence: u8,
}

impl Passed {
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// The status in an `EOF` packet. A row that begins alike is longer.
    fn end(&self) -> Option<u16> {
        match self.start[..] {
            [EOF, _, _, low, high] => Some(u16::from_le_bytes([low, high])),
            _ => None,
        }
    }
}

impl Session<'_, '_> {
    /// The client's next payload. What the server says meanwhile is why it hangs up.
    pub async fn receive(&mut self, mut sequence: u8) -> Result<Vec<u8>, Break> {
        let mut payload = Vec::new();
        loop {
            let Duplex { client, server } = &mut *self.wire;
            server.pass(&mut { usize::MAX }, Some(&mut *client));
            match packet::header(&client.inbox) {
                Some((_, own)) if own != sequence => return Err(UNREADABLE),
                Some((length, _)) if payload.len() + length > MESSAGE_BYTES => {
                    return Err(TOO_LARGE);
                }
                Some((length, _)) if HEADER + length <= client.inbox.len() => {
                    payload.extend_from_slice(&client.inbox[HEADER..][..length]);
                    client.inbox.advance(HEADER + length);
                    if length < FULL {
                        return Ok(payload);
                    }
                    sequence = sequence.wrapping_add(1);
                }
                _ => self.wire.turn(true, true).await?,
            }
        }
    }

    /// Streams the server's next payload to the client, or drops it if the gateway asked for it.
    pub async fn pass(&mut self) -> Result<Passed, Break> {
        let (mut first, kept) = (None, if self.is_aside { ASIDE_BYTES } else { START_BYTES });
        loop {
            let (length, sequence) = loop {
                let inbox = &self.wire.server.inbox;
                match packet::header(inbox) {
                    Some(it) if inbox.len() >= HEADER + it.0.min(kept) => break it,
                    _ => self.wire.turn(false, true).await?,
                }
            };
            let start = &self.wire.server.inbox[HEADER..][..length.min(kept)];
            let start = first.take().unwrap_or_else(|| start.to_vec());
            let mut left = HEADER + length;
            loop {
                let Duplex { client, server } = &mut *self.wire;
                server.pass(&mut left, (!self.is_aside).then_some(client));
                if left == 0 {
                    break;
                }
                self.wire.turn(false, true).await?;
            }
            if length < FULL {
                return Ok(Passed { start, sequence });
            }
            first = Some(start);
        }
    }

    /// Any number of results. Returns the start of the last row, and `None` after an error.
    pub async fn results(&mut self, opens_cursor: bool) -> Result<Option<Vec<u8>>, Break> {
        loop {
            let first = self.pass().await?;
            let row = match first.start() {
                [ERROR, ..] => None,
                [OK, rest @ ..] => {
                    self.status = status(rest).ok_or(UNREADABLE)?;
                    Some(Vec::new())
                }
                // The columns, and then the rows.
                _ => match self.list().await? {
                    Some(_) if opens_cursor && self.status & CURSOR_EXISTS != 0 => Some(Vec::new()),
                    Some(_) => self.list().await?,
                    None => None,
                },
            };
            // An error has no status, and may have ended the transaction.
            self.take_status(row.is_some());
            if row.is_none() || self.status & MORE_RESULTS == 0 {
                return Ok(row);
            }
        }
    }

    pub fn take_status(&mut self, has_come: bool) {
        self.is_stale |= !has_come;
        self.has_status = has_come;
        if has_come {
            self.guard.observe(self.status);
        }
    }

    /// Packets up to an `EOF`. Returns the start of the last, and `None` after an error.
    pub async fn list(&mut self) -> Result<Option<Vec<u8>>, Break> {
        let mut last = Vec::new();
        loop {
            let passed = self.pass().await?;
            match passed.end() {
                Some(status) => {
                    self.status = status;
                    return Ok(Some(last));
                }
                None if passed.start.first() == Some(&ERROR) => return Ok(None),
                None => last = passed.start,
            }
        }
    }

    /// Runs a statement unseen by the client, and returns its row.
    pub async fn aside(&mut self, statement: &[u8]) -> Result<Vec<u8>, Break> {
        let row = self.try_aside(statement).await?;
        row.ok_or(Break::Malformed("its server refuses the statements that keep reads read-only"))
    }

    /// The same, with `None` after an error.
    pub async fn try_aside(&mut self, statement: &[u8]) -> Result<Option<Vec<u8>>, Break> {
        self.send(&[&[QUERY], statement].concat());
        self.is_aside = true;
        let row = self.results(false).await?;
        self.is_aside = false;
        Ok(row)
    }
}

/// In an `OK` packet it follows two counts.
fn status(rest: &[u8]) -> Option<u16> {
    let mut fields = Fields(rest);
    packet::integer(&mut fields)?;
    packet::integer(&mut fields)?;
    fields.array().map(u16::from_le_bytes)
}
