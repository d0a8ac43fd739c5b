//! The SSH agent that a session sees. It lists keys, and passes on the signatures that are approved.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, anyhow, ensure};
use vaultsudo_common::Digest;
use vaultsudo_common::keys::Purpose;

use super::{Guest, logins};
use crate::agent::{self, Binding, FAILURE, Identity, LIST, Request, SUCCESS, Signed};
use crate::host_key::{fingerprint, verifies};

/// What this connection to the agent is proven to be for.
enum Bound {
    Nothing,
    /// With the message that said so, which an agent needs for a key that is tied to some hosts.
    Host {
        key: Vec<u8>,
        session: Vec<u8>,
        message: Vec<u8>,
    },
    /// It is forwarded, or its proof failed. There is no way back from this.
    Doubtful,
}

pub fn serve(guest: &Guest) -> io::Result<()> {
    let (mut client, mut bound) = (&guest.client, Bound::Nothing);
    loop {
        let message = agent::read(&mut client)?;
        let answer = match Request::parse(&message) {
            Request::List => Ok(list(guest, &bound)),
            Request::Bind(binding) => Ok(bound.add(&binding, &message).into()),
            Request::Sign { key, data, signed } => {
                sign(guest, &bound, key, data, &signed, &message)
            }
            Request::Other(request) => {
                Err(guest.judge.forbid(Purpose::Other { request: request.into() }, None))
            }
        };
        let answer = answer.inspect_err(|error| guest.judge.tell(error));
        agent::write(&mut client, answer.as_deref().unwrap_or(FAILURE))?;
    }
}

pub fn has_keys(guest: &Guest) -> bool {
    !keys(guest, &Bound::Nothing).is_empty()
}

impl Bound {
    fn add(&mut self, binding: &Binding, message: &[u8]) -> &'static [u8] {
        let &Binding { host_key, session, signature, is_forwarding } = binding;
        let is_proven = verifies(host_key, signature, session);
        *self = match self {
            Self::Nothing if is_proven && !is_forwarding => Self::Host {
                key: host_key.into(),
                session: session.into(),
                message: message.into(),
            },
            _ => Self::Doubtful,
        };
        if is_proven { SUCCESS } else { FAILURE }
    }
}

fn list(guest: &Guest, bound: &Bound) -> Vec<u8> {
    let keys = keys(guest, bound);
    let files = guest.holder.key_files.load(guest.home());
    if let Some(name) = files.and_then(|files| files.locked.first()).filter(|_| keys.is_empty()) {
        guest.judge.tell(&anyhow!(
            "~/.ssh/{name} needs a passphrase, which a session cannot ask for. Ask the user to \
             `ssh-add` it to the agent that this session was started under"
        ));
    }
    agent::listing(&keys.iter().map(|(identity, _)| identity).collect::<Vec<_>>())
}

fn sign(
    guest: &Guest,
    bound: &Bound,
    key: &[u8],
    data: &[u8],
    signed: &Signed,
    message: &[u8],
) -> Result<Vec<u8>> {
    let found = keys(guest, bound).into_iter().find(|(identity, _)| identity.key == key);
    let (identity, socket) = found.context("that SSH key is not among yours")?;
    let sign = || {
        let answer = call(&socket, bound, message).context("your SSH agent is not answering")?;
        ensure!(answer != FAILURE, "your SSH agent refused to sign");
        Ok(answer)
    };
    match (signed, bound) {
        (&Signed::Login { session, user, host_key }, Bound::Host { key, session: proven, .. })
            if session == proven && host_key.is_none_or(|named| named == key) =>
        {
            logins::admit(guest, user, key, sign)
        }
        (&Signed::Login { user, .. }, _) => {
            Err(guest.judge.forbid(Purpose::StrayLogin { user: user.into() }, None))
        }
        (&Signed::Message { namespace }, Bound::Nothing) => {
            let purpose =
                Purpose::SshSignature { key: fingerprint(key), namespace: namespace.into() };
            let comment = Some(String::from_utf8_lossy(&identity.comment).into());
            guest.judge.use_key(purpose, Some(Digest::of(data)), comment)?.spend(sign)
        }
        (Signed::Message { .. }, _) => {
            let request = "sign with your SSH key for another machine".into();
            Err(guest.judge.forbid(Purpose::Other { request }, None))
        }
    }
}

/// Those of the user's agent and then those from files, each with the agent that has it.
fn keys(guest: &Guest, bound: &Bound) -> Vec<(Identity, PathBuf)> {
    let files = guest.holder.key_files.load(guest.home()).map(|files| files.socket.clone());
    let mut keys: Vec<(Identity, PathBuf)> = Vec::new();
    for socket in env::var_os("SSH_AUTH_SOCK").map(PathBuf::from).into_iter().chain(files) {
        let answer = call(&socket, bound, LIST).unwrap_or_default();
        for identity in agent::identities(&answer).unwrap_or_default() {
            if keys.iter().all(|(other, _)| other.key != identity.key) {
                keys.push((identity, socket.clone()));
            }
        }
    }
    keys
}

fn call(socket: &Path, bound: &Bound, message: &[u8]) -> io::Result<Vec<u8>> {
    let mut upstream = UnixStream::connect(socket)?;
    let mut exchange = |message| {
        agent::write(&mut upstream, message)?;
        agent::read(&mut upstream)
    };
    // The session may have put a link where a stale `SSH_AUTH_SOCK` points. So none of its bytes go
    // to a server that has not answered as an agent does.
    agent::identities(&exchange(LIST)?).ok_or(io::ErrorKind::InvalidData)?;
    if let Bound::Host { message, .. } = bound {
        exchange(message)?;
    }
    exchange(message)
}
