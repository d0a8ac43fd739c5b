//! The daemon's log: journald when systemd started it, and standard error otherwise.
//!
//! It is a convenience beside the chain. A reader that stalls loses lines, and delays no verdict.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, memfd_create};
use rustix::io::Errno;
use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, sendmsg_addr,
};
use vaultsudo_audit::Record;
use vaultsudo_common::record::Event;
use vaultsudo_common::text::printable;
use vaultsudo_redact::conceal;

const JOURNALD: &str = "/run/systemd/journal/socket";
const QUEUE: usize = 1024;
const LAST_WORDS: Duration = Duration::from_secs(1);

type Fields = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Journal(SyncSender<Line>);

enum Line {
    Record(Box<Record>),
    Message { priority: u8, text: String },
    Checkpoint(String),
    Flush(SyncSender<()>),
}

impl Journal {
    pub fn start() -> Self {
        let (lines, queue) = sync_channel(QUEUE);
        let journald = stderr_is_journal().then(UnixDatagram::unbound).and_then(Result::ok);
        std::thread::spawn(move || queue.iter().for_each(|line| write(line, journald.as_ref())));
        Self(lines)
    }

    #[cfg(test)]
    pub fn unread() -> Self {
        Self(sync_channel(0).0)
    }

    /// Allowed work would drown the rest, and is only in the chain.
    pub fn mirror(&self, record: Record) {
        if matches!(record.entry.event, Event::Activity(_) | Event::ToolCall { .. }) {
            return;
        }
        let _ = self.0.try_send(Line::Record(Box::new(record)));
    }

    pub fn checkpoint(&self, line: String) {
        let _ = self.0.try_send(Line::Checkpoint(line));
    }

    pub fn info(&self, text: String) {
        let _ = self.0.try_send(Line::Message { priority: 6, text });
    }

    pub fn warn(&self, text: String) {
        let _ = self.0.try_send(Line::Message { priority: 4, text });
    }

    pub fn flush(&self) {
        let (done, written) = sync_channel(1);
        if self.0.try_send(Line::Flush(done)).is_ok() {
            let _ = written.recv_timeout(LAST_WORDS);
        }
    }
}

impl log::Log for Journal {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("vaultsudo")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            self.info(record.args().to_string());
        }
    }

    fn flush(&self) {
        Journal::flush(self);
    }
}

fn write(line: Line, journald: Option<&UnixDatagram>) {
    let (text, fields) = match line {
        Line::Record(record) => (record.summary(), record.journal_fields()),
        Line::Message { priority, text } => {
            let text = printable(&conceal(&text));
            (text.clone(), vec![("MESSAGE", text), ("PRIORITY", priority.to_string())])
        }
        // The message has it too, for a forwarder that drops the other fields.
        Line::Checkpoint(line) => {
            let text = format!("checkpoint {line}");
            let fields = vec![
                ("MESSAGE", text.clone()),
                ("PRIORITY", "6".into()),
                ("VAULTSUDO_EVENT", "signed_head".into()),
                ("VAULTSUDO_CHECKPOINT", line),
            ];
            (text, fields)
        }
        Line::Flush(done) => return done.send(()).unwrap_or_default(),
    };
    if journald.is_none_or(|socket| send(socket, &encode(fields)).is_err()) {
        let _ = io::stderr().write_all(format!("vaultsudod: {text}\n").as_bytes());
    }
}

/// The variable alone proves nothing: a desktop's terminals inherit it.
fn stderr_is_journal() -> bool {
    let stream = fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// journald's native protocol, in the form that gives each value's length, so none can end early.
fn encode(mut fields: Fields) -> Vec<u8> {
    fields.push(("SYSLOG_IDENTIFIER", "vaultsudod".into()));
    let field = |(name, value): (&str, String)| {
        let length = (value.len() as u64).to_le_bytes();
        [name.as_bytes(), b"\n", &length, value.as_bytes(), b"\n"].concat()
    };
    fields.into_iter().flat_map(field).collect()
}

fn send(socket: &UnixDatagram, entry: &[u8]) -> io::Result<()> {
    match socket.send_to(entry, JOURNALD) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::MSGSIZE) => {}
        result => return result.map(drop),
    }
    // An entry that does not fit in a datagram goes as a sealed file.
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(memfd_create("journal-entry", flags)?);
    file.write_all(entry)?;
    let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
    fcntl_add_seals(&file, seals)?;
    let fds = [file.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let address = SocketAddrUnix::new(JOURNALD)?;
    sendmsg_addr(socket, &address, &[IoSlice::new(&[])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newline_in_a_value_starts_no_field() {
        let entry = encode(vec![("MESSAGE", "a\nB=c".into())]);
        assert!(entry.starts_with(b"MESSAGE\n\x05\0\0\0\0\0\0\0a\nB=c\nSYSLOG_IDENTIFIER\n"));
    }
}
