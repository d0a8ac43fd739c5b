//! The GPG agent that a session sees. It says which keys there are, and signs what is approved.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Digest;
use vaultsudo_common::keys::Purpose;

use super::{Guest, gpg_keys};
use crate::assuan::{self, Command};

const OK: &[u8] = b"OK\n";
/// `GPG_ERR_FORBIDDEN` and `GPG_ERR_NOT_SUPPORTED`, with the agent as their source.
const FORBIDDEN: &[u8] = b"ERR 67109115 Forbidden <GPG Agent>\n";
const UNAVAILABLE: &[u8] = b"ERR 67108924 Not supported <GPG Agent>\n";

/// What the next signature is to be. The user's agent hears of it only once it is approved.
#[derive(Default)]
struct Draft {
    grip: Option<String>,
    hash: Option<String>,
}

struct Upstream(BufReader<UnixStream>);

pub fn serve(guest: &Guest) -> io::Result<()> {
    let (mut client, mut draft) = (BufReader::new(&guest.client), Draft::default());
    let say = |bytes: &[u8]| (&guest.client).write_all(bytes);
    let mut upstream = match Upstream::connect(guest) {
        Ok(upstream) => upstream,
        Err(error) => {
            guest.judge.tell(&error.context("cannot reach your GPG agent"));
            return say(UNAVAILABLE);
        }
    };
    say(OK)?;
    loop {
        let line = assuan::read(&mut client)?;
        let mut answer = Ok(OK.to_vec());
        match Command::parse(&line) {
            Command::Ignored => {}
            Command::Reset => draft = Draft::default(),
            Command::Key { grip } => draft.grip = Some(grip.into()),
            Command::Hash { algorithm, digits } => {
                draft.hash = Some(format!("{algorithm} {digits}"))
            }
            Command::Unavailable => answer = Ok(UNAVAILABLE.into()),
            Command::Look(line) => answer = Ok(upstream.call(line)?.0),
            Command::Sign => answer = sign(guest, &mut upstream, &draft),
            Command::Bye => return say(OK),
            Command::Other(request) => {
                answer = Err(guest.judge.forbid(Purpose::Other { request: request.into() }, None));
            }
        }
        say(answer.inspect_err(|error| guest.judge.tell(error)).as_deref().unwrap_or(FORBIDDEN))?;
    }
}

fn sign(guest: &Guest, upstream: &mut Upstream, draft: &Draft) -> Result<Vec<u8>> {
    let both = draft.grip.as_ref().zip(draft.hash.as_ref());
    let (grip, hash) = both.context("gpg has named no key, or nothing to sign")?;
    let key = gpg_keys::signing_key(guest, grip)?;
    let description = format!("SETKEYDESC Unlock+the+key+{}+for+an+agent.", key.fingerprint);
    let purpose = Purpose::GpgSignature { key: key.fingerprint };
    let permit =
        guest.judge.use_key(purpose, Some(Digest::of(hash.as_bytes())), Some(key.owner))?;
    permit.spend(|| {
        let mut answer = Vec::new();
        for line in [&format!("SIGKEY {grip}"), &description, &format!("SETHASH {hash}"), "PKSIGN"]
        {
            let is_ok;
            (answer, is_ok) = upstream.call(line)?;
            ensure!(
                is_ok,
                "your GPG agent did not sign ({}). It cannot prompt on this terminal: if the key \
                 has a passphrase, ask the user to sign something outside the session first",
                String::from_utf8_lossy(&answer).trim_end()
            );
        }
        Ok(answer)
    })
}

impl Upstream {
    fn connect(guest: &Guest) -> Result<Self> {
        let socket = vaultsudo_common::wire::connect(&gpg_keys::agent_socket(guest)?)?;
        let mut upstream = Self(BufReader::new(socket));
        upstream.answer()?;
        // A passphrase is asked for on the desktop, and never on a terminal that the agent draws on.
        upstream.call("OPTION ttyname=/dev/null")?;
        for name in ["DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS"] {
            if let Some(value) = std::env::var(name).ok().filter(|it| !it.contains('\n')) {
                upstream.call(&format!("OPTION putenv={name}={value}"))?;
            }
        }
        Ok(upstream)
    }

    fn call(&mut self, line: &str) -> io::Result<(Vec<u8>, bool)> {
        self.0.get_ref().write_all(format!("{line}\n").as_bytes())?;
        self.answer()
    }

    /// All its lines, and whether the last says `OK`.
    fn answer(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let mut answer = Vec::new();
        loop {
            let line = assuan::read(&mut self.0)?;
            if line.starts_with(b"INQUIRE") {
                self.0.get_ref().write_all(b"CAN\n")?;
                continue;
            }
            answer.extend(line.iter().chain(b"\n"));
            if line.starts_with(b"OK") || line.starts_with(b"ERR") {
                return Ok((answer, line.starts_with(b"OK")));
            }
        }
    }
}
