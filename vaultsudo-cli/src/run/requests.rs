//! Shows the session's requests as they open. No answer is ever read here, because the agent can
//! draw on this terminal and provoke replies from it.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::control::Stream;
use vaultsudo_common::wire;

use crate::daemon::Call;
use crate::notice;

const RECONNECT: Duration = Duration::from_millis(250);

/// Follows `call` on a thread of its own, so that neither the daemon nor a full stderr can hold up
/// the relay. Notices for a terminal come out of the socket returned, for the relay to place.
pub fn announce(call: Call, session: String, stderr: Stream) -> Result<Option<UnixStream>> {
    let pair = (stderr == Stream::Terminal).then(UnixStream::pair).transpose()?;
    let (sender, receiver) = pair.unzip();
    let show = move |text: String| match &sender {
        Some(relay) => wire::send(relay, &text, &[]),
        None => io::stderr().write_all(text.as_bytes()),
    };
    thread::Builder::new()
        .spawn(move || follow(call, session, show))
        .context("cannot start a thread")?;
    Ok(receiver)
}

fn follow(mut call: Call, session: String, show: impl Fn(String) -> io::Result<()>) {
    let watch = Command::Watch { session: Some(session) };
    loop {
        while let Ok(reply) = call.reply() {
            if let Reply::Opened(request) = reply {
                let (question, how) = (notice::question(&request), notice::how_to_answer(&request));
                let _ = show(format!("vaultsudo: {question}{how}"));
            }
        }
        call = loop {
            thread::sleep(RECONNECT);
            if let Ok(call) = Call::new(&watch) {
                break call;
            }
        };
    }
}
