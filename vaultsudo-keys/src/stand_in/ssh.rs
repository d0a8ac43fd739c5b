//! Hands git's connections to the keyholder, and announces any other login before it connects.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};
use vaultsudo_common::keys::{Login, Service};

use super::{hand_over, real, receive, send};
use crate::command_line::CommandLine;
use crate::holder::Resolved;
use crate::messages::{Errand, GitCall, GitService};

pub fn ssh(arguments: Vec<OsString>) -> Result<i32> {
    let words: Vec<String> = arguments.iter().map(|it| it.to_string_lossy().into()).collect();
    let line = CommandLine::parse(&words, &PathBuf::from(env::var_os("HOME").unwrap_or_default()));
    let wants_version_2 = env::var("GIT_PROTOCOL").is_ok_and(|it| it.contains("version=2"));
    match (line.git(wants_version_2), &line.unfollowed) {
        (Some(call), None) => return carry(call),
        (Some(GitCall { service: GitService::Push, remote, .. }), Some(option))
            if !remote.is_loopback() =>
        {
            bail!(
                "cannot push to {remote}: the push is judged outside the session, where ssh does \
                 not take the session's option `{option}`. Ask the user to put it in ~/.ssh/config"
            )
        }
        _ => {}
    }
    // Ordinary work comes here, and must not count as an attempt to log in to a git host.
    if let Some(service) = line.other_git_service().filter(|_| !line.has_other_key) {
        bail!(
            "{service} does not work over SSH in a session, where only fetches and pushes are \
             judged. Fetch the commits instead. Git LFS needs a server that has it over HTTP"
        );
    }
    let program = real("ssh")?;
    let has_agent = env::var_os("SSH_AUTH_SOCK").is_some_and(|it| it == Service::SshAgent.socket());
    if has_agent
        && !line.is_offline
        && !line.has_other_key
        && let Some(errand) = intent(&program, &arguments)
    {
        receive::<()>(&send(&errand)?)?;
    }
    // By this name it starts the `ssh` for a jump host, which is thus announced too.
    let name = env::args_os().next().unwrap_or_default();
    hand_over(Command::new(program).arg0(name).args(arguments))
}

fn intent(ssh: &Path, arguments: &[OsString]) -> Option<Errand> {
    let printed = Command::new(ssh).arg("-G").args(arguments).stdin(Stdio::null()).output().ok()?;
    let Resolved { user, host: (host, port), is_direct, alias, .. } =
        Resolved::parse(&String::from_utf8_lossy(&printed.stdout))?;
    alias.is_none().then_some(Errand::Login { login: Login { user, host, port }, is_direct })
}

fn carry(call: GitCall) -> Result<i32> {
    let holder = send(&Errand::Git(call))?;
    let ((), fds) = receive(&holder)?;
    let [stream, remarks] = fds.try_into().ok().context("the keyholder sends two descriptors")?;
    let (stream, (ended, running)) = (UnixStream::from(stream), io::pipe()?);
    let upward = stream.try_clone()?;
    thread::spawn(move || {
        _ = pump(io::stdin(), &upward);
        upward.shutdown(Shutdown::Write)
    });
    let remarking = thread::spawn(move || pass_remarks(&File::from(remarks), &ended));
    // The keyholder closes on what it has no use for, which resets the stream.
    _ = pump(&stream, io::stdout());
    _ = stream.shutdown(Shutdown::Both);
    let status = receive(&holder);
    drop(running);
    _ = remarking.join();
    Ok(status?.0)
}

/// Once `ssh` has ended, all that it said is in the pipe. A proxy that it started may keep that open.
fn pass_remarks(remarks: &File, ended: &io::PipeReader) -> io::Result<()> {
    loop {
        let mut both = [PollFd::new(remarks, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
        retry_on_intr(|| poll(&mut both, None))?;
        let waiting = ioctl_fionread(remarks)?;
        pump(remarks.take(waiting), io::stderr())?;
        if waiting == 0 || !both[1].revents().is_empty() {
            return Ok(());
        }
    }
}

/// Passes each part on at once, since the other side may be waiting for it.
fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
        to.flush()?;
    }
    Ok(())
}
