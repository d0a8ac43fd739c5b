//! Git over SSH. The keyholder logs in, and the session gets only git's own stream: requests to
//! fetch, and pushes that were judged as the gateway judges them.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use vaultsudo_common::keys::{Plea, Purpose};
use vaultsudo_common::{Action, wire};
use vaultsudo_git::stream::{gather, next_packet, restate, section};
use vaultsudo_git::{Graph, Order, Proof, STALE, is_fetch, prove};

use super::ssh::{self, Ssh};
use super::{Guest, settings};
use crate::messages::{Answer, GitCall, GitService};

/// A push waits in a temporary file while it is judged.
const PUSH_BYTES: u64 = 2 << 30;
const TOKEN_BYTES: u64 = 64 << 10;
const SSH_FAILED: i32 = 255;

/// Returns the exit status for the stand-in.
pub fn carry(guest: &Guest, call: &GitCall) -> Result<i32> {
    let remote = &call.remote;
    ssh::check(remote)?;
    if let GitService::LfsToken { uploads } = call.service {
        ensure!(!remote.path.contains(' '), "Git LFS over SSH takes no path with a space");
        let purpose = Purpose::LfsToken { remote: remote.clone(), uploads };
        guest.judge.use_key(purpose, None, None)?.spend(|| Ok(()))?;
    } else if !guest.holder.own.contains(remote) {
        guest.judge.use_key(Purpose::Fetch(remote.clone()), None, None)?.spend(|| Ok(()))?;
    }
    let resolved = ssh::resolve(guest, remote)?;
    resolved.known_hosts.iter().try_for_each(|file| settings::check(guest, file))?;
    guest.holder.git_hosts.lock().unwrap().add(&resolved, true);
    ssh::reach(guest, &resolved, Plea::Reach)?;

    let ((client, theirs), (remarks, remarking)) = (UnixStream::pair()?, io::pipe()?);
    let service = (call.service, call.service == GitService::Fetch && call.wants_version_2);
    let (mut ssh, input, mut output) = Ssh::start(guest, call, service, remarking.into())?;
    wire::send(&guest.client, &Answer::Ok(()), &[theirs.as_fd(), remarks.as_fd()])?;
    drop((theirs, remarks));

    // Nothing of the session's goes to a server that has not shown itself to be git.
    let mut opening = Vec::new();
    let opened = match call.service {
        GitService::LfsToken { .. } => {
            (&mut output).take(TOKEN_BYTES).read_to_end(&mut opening).map(drop)
        }
        GitService::Fetch | GitService::Push => section(&mut output, &mut opening),
    };
    (&client).write_all(&opening)?;
    match (opened, call.service) {
        (Err(error), _) if error.kind() == io::ErrorKind::UnexpectedEof => drop((input, output)),
        (Err(error), _) => bail!("{} does not answer as git does: {error}", call.remote),
        (Ok(()), GitService::LfsToken { .. }) => drop((input, output)),
        (Ok(()), GitService::Fetch) => fetch(&client, input, output)?,
        (Ok(()), GitService::Push) => push(guest, call, &client, &opening, input, output)?,
    }
    drop(client);
    match ssh.0.wait()?.code() {
        None | Some(SSH_FAILED) if opening.is_empty() => bail!(
            "ssh, run outside the session, did not get through to {}. It cannot prompt: the host \
             must be in the user's known_hosts, and a key with a passphrase in their agent",
            call.remote
        ),
        status => Ok(status.unwrap_or(SSH_FAILED)),
    }
}

fn fetch(client: &UnixStream, mut input: ChildStdin, mut output: ChildStdout) -> Result<()> {
    thread::scope(|scope| {
        let upward = scope.spawn(move || {
            let mut client = BufReader::new(client);
            while let Ok(packet) = next_packet(&mut client) {
                ensure!(is_fetch(&packet[..]), "git sent what is no part of a fetch");
                if input.write_all(&packet).is_err() {
                    break;
                }
            }
            Ok(())
        });
        _ = io::copy(&mut output, &mut &*client);
        _ = client.shutdown(Shutdown::Both);
        drop(output);
        upward.join().expect("it does not panic")
    })
}

fn push(
    guest: &Guest,
    call: &GitCall,
    mut client: &UnixStream,
    refs: &[u8],
    mut input: ChildStdin,
    mut output: ChildStdout,
) -> Result<()> {
    let unjudged = |error: io::Error| {
        let purpose = Purpose::UnjudgedPush(call.remote.clone());
        guest.judge.forbid(purpose, Some(error.to_string())).context(error)
    };
    let (order, mut whole) = match receive(client) {
        Ok(Some(received)) => received,
        // There is nothing to push, or git has given up.
        Ok(None) => return Ok(input.write_all(b"0000")?),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
        Err(error) => return Err(unjudged(error)),
    };
    let reject = |mut input: ChildStdin, reason: String| {
        _ = input.write_all(b"0000");
        let report = order.rejection(&format!("vaultsudo: {reason}"));
        Ok({ client }.write_all(&report.ok_or_else(|| anyhow!(reason))?)?)
    };
    if !order.is_current(refs).context("cannot read the remote's refs")? {
        return reject(input, STALE.into());
    }

    let turn = guest.holder.proving.lock().unwrap();
    let mut body = BufReader::new(&whole);
    // This passes over the commands again, to come to the pack.
    Order::read(&mut body).map_err(unjudged)?;
    let deadline = Instant::now() + Proof::PATIENCE;
    let upload_pack = |request: Vec<u8>| upload_pack(guest, call, &request, deadline);
    let proof = prove(&order, Graph::new(&order, body), upload_pack);
    drop(turn);

    let (branches, bytes) = (&guest.holder.branches, whole.metadata()?.len());
    let push = branches.describe(call.remote.to_string(), &order, &proof, bytes);
    let (detail, log) = proof.shown(bytes);
    let permit = match guest.judge.decide(Action::Push { push: push.clone().into() }, detail, log) {
        Ok(permit) => permit,
        Err(refusal) => return reject(input, refusal.to_string()),
    };
    let mut creations = branches.sending(push);
    whole.rewind()?;
    permit.spend(|| {
        thread::scope(|scope| {
            let sending = scope.spawn(move || io::copy(&mut whole, &mut input));
            let mut part = vec![0; 32 << 10];
            while let length @ 1.. = output.read(&mut part)? {
                branches.hear(&mut creations, &order, &part[..length]);
                // What is approved goes through, whether or not git stays to hear of it.
                _ = client.write_all(&part[..length]);
            }
            let sent = sending.join().expect("it does not panic");
            sent.map(drop).context("the server did not take the whole push")
        })
    })
}

/// All of a push, in a file that only this process has.
fn receive(client: &UnixStream) -> io::Result<Option<(Order, File)>> {
    let mut client = BufReader::new(client);
    let Some((order, commands)) = gather(&mut client)? else { return Ok(None) };
    let mut whole = tempfile::tempfile()?;
    whole.write_all(&commands)?;
    // Git closes its side after a pack. With only deletions it sends none, and waits.
    if order.commands.iter().any(|command| command.new.is_some())
        && io::copy(&mut client.take(PUSH_BYTES), &mut whole)? == PUSH_BYTES
    {
        return Err(io::Error::other(format!("it is over {PUSH_BYTES} bytes; push in steps")));
    }
    whole.rewind()?;
    Ok(Some((order, whole)))
}

/// The answer to one of a proof's requests, or its beginning, by a login of its own.
fn upload_pack(
    guest: &Guest,
    call: &GitCall,
    request: &[u8],
    deadline: Instant,
) -> Option<Vec<u8>> {
    let patience = deadline.checked_duration_since(Instant::now())?;
    let (ssh, mut input, mut output) =
        Ssh::start(guest, call, (GitService::Fetch, true), Stdio::null()).ok()?;
    let (request, (finished, finish)) = (request.to_vec(), mpsc::channel());
    let mut exchange = move || {
        let (mut advertisement, mut answer) = (Vec::new(), Vec::new());
        section(&mut output, &mut advertisement)?;
        input.write_all(&restate(&request, &advertisement))?;
        // In version 2 this says that no other request follows.
        _ = input.write_all(b"0000");
        (&mut output).take(Proof::PACK_BYTES as u64).read_to_end(&mut answer).map(|_| answer)
    };
    thread::Builder::new().spawn(move || finished.send(exchange())).ok()?;
    let answer = finish.recv_timeout(patience);
    drop(ssh);
    answer.ok()?.ok()
}
