//! Process 1 of a session. It builds the floor as root, gives root up, and only then hears from
//! `vaultsudo-run`. When it exits, the kernel kills whatever is left in the session.

use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, ipproto};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::CapabilitySet;
use vaultsudo_common::control::{FromInit, Start, Stream, Supervising, ToInit};
use vaultsudo_common::elevation::{Approved, Exit};
use vaultsudo_common::session::Blueprint;
use vaultsudo_common::{Bytes, wire};

use crate::rights::{self, Limits};
use crate::{Parts, floor, sys, trust};

pub fn run(
    blueprint: &Blueprint,
    limits: &Limits,
    parts: &Parts,
    control: &OwnedFd,
    supervisor: &UnixStream,
    mut keeper: &UnixStream,
) -> Result<()> {
    prove_network_hooks()?;
    floor::build(blueprint, &parts.programs)?;
    trust::lay(blueprint).context("cannot have the session trust its gateway")?;
    keeper.write_all(&[0])?;
    limits.apply()?;
    let approved = blueprint.approved.as_ref();
    if approved.is_none() {
        rights::become_only(&blueprint.user, CapabilitySet::empty())?;
    }
    // The keeper speaks when the masks are on. Otherwise it tells the client why not.
    let Ok(warnings) = wire::receive::<Vec<String>>(keeper) else { return Ok(()) };

    let (start, mut pipes) = match approved {
        Some(approved) => start_approved(blueprint, approved, control)?,
        None => {
            let (start, pipes) = wire::receive_with_fds::<Start>(control)?;
            enter(&start.cwd).map(|()| (start, pipes))?
        }
    };
    let piped = start.streams.iter().filter(|it| **it == Stream::Pipe).count();
    // A sibling's would be a socket of the agent's.
    let keys = if pipes.len() > piped && approved.is_none() { pipes.pop() } else { None };
    process::setsid()?;
    process::umask(Mode::from(start.umask));
    let null = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    let terminal = start.terminal.then(|| open_terminal(control)).transpose()?;
    take_streams(streams(&start, &pipes, &null, terminal.as_ref())?)?;
    drop(pipes);
    for warning in warnings {
        let _ = std::io::stderr().write_all(format!("vaultsudo-run: {warning}\n").as_bytes());
    }

    // Nothing before this line is trapped, and nothing of the agent's runs before the answer.
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let listener = parts.filter.install()?;
    let mut fds = vec![listener.as_fd(), root.as_fd(), rustix::stdio::stdin()];
    fds.extend(keys.as_ref().map(AsFd::as_fd));
    wire::send(supervisor, &(), &fds)?;
    drop((listener, keys));
    let Supervising { tmpdir } = wire::receive::<Result<_, String>>(supervisor)
        .context("the supervisor did not start")?
        .map_err(anyhow::Error::msg)?;

    // SIGTTOU would stop the command as it takes the terminal from the background.
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTTOU]).thread_block()?;
    let command =
        sys::fork(|| exec(&start, approved.is_none().then_some(&tmpdir), terminal.as_ref()))?;
    // Both sides do this, so that a signal to the group cannot come too early.
    let _ = process::setpgid(Some(command), Some(command));
    take_streams([&null; 3])?;

    let ending = match monitor(command, control) {
        // The agent can hang up, and must not keep the end off the record that way.
        Err(_) if approved.is_some() => FromInit::Killed(libc::SIGKILL),
        ending => ending?,
    };
    // In a PID namespace, -1 means all but the init.
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), Signal::SIGKILL);
    while process::wait(WaitOptions::empty()).is_ok() {}
    match (approved, &ending) {
        (Some(_), &FromInit::Exited(status)) => record(supervisor, Exit::Status(status))?,
        (Some(_), &FromInit::Killed(signal)) => record(supervisor, Exit::Signal(signal))?,
        _ => settle(supervisor, control)?,
    }
    Ok(wire::send(control, &ending, &[])?)
}

/// A sibling's client is the agent, which chooses the streams and nothing else.
fn start_approved(
    blueprint: &Blueprint,
    approved: &Approved,
    control: &OwnedFd,
) -> Result<(Start, Vec<OwnedFd>)> {
    let Approved { account, argv, env, cwd } = approved.clone();
    // As with `sudo`, the command stays in a folder that its own user could not have entered.
    rights::with_file_access(&blueprint.user, || enter(&cwd))?;
    rights::become_only(&account, rights::lent(blueprint))?;
    let (Start { streams, terminal, .. }, pipes) = wire::receive_with_fds(control)?;
    Ok((Start { argv, env, cwd, umask: 0o022, ignored: Vec::new(), streams, terminal }, pipes))
}

fn enter(folder: &Bytes) -> Result<()> {
    process::chdir(folder.as_path())
        .with_context(|| format!("cannot enter {folder} in the session"))
}

fn record(supervisor: &UnixStream, exit: Exit) -> Result<()> {
    wire::send(supervisor, &Some(exit), &[])?;
    Ok(wire::receive(supervisor)?)
}

/// A staged file is judged after its writer has closed it, and may still be waiting for a person.
/// Ctrl-C and the like end the wait, and the request with it.
fn settle(supervisor: &UnixStream, control: &OwnedFd) -> Result<()> {
    wire::send(supervisor, &None::<Exit>, &[])?;
    loop {
        let mut sources =
            [PollFd::new(supervisor, PollFlags::IN), PollFd::new(control, PollFlags::IN)];
        poll(&mut sources, None)?;
        if !sources[0].revents().is_empty()
            || !matches!(wire::receive(control)?, ToInit::Signal(libc::SIGCONT | libc::SIGWINCH))
        {
            return Ok(());
        }
    }
}

/// Root may open a raw socket, unless the hooks are on this cgroup.
fn prove_network_hooks() -> Result<()> {
    match rustix::net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::ICMP)) {
        Err(Errno::PERM) => Ok(()),
        _ => bail!("the eBPF network hooks are not in force. Run `vaultsudo doctor`"),
    }
}

/// Makes a terminal in the session's own devpts, and hands its master to `vaultsudo-run`.
fn open_terminal(control: &OwnedFd) -> Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).context("cannot open a terminal")?;
    pty::unlockpt(&master)?;
    let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
    process::ioctl_tiocsctty(&terminal)?;
    wire::send(control, &FromInit::Terminal, &[master.as_fd()])?;
    while !matches!(wire::receive(control)?, ToInit::TerminalReady) {}
    Ok(terminal)
}

fn streams<'a>(
    start: &Start,
    pipes: &'a [OwnedFd],
    null: &'a OwnedFd,
    terminal: Option<&'a OwnedFd>,
) -> Result<[&'a OwnedFd; 3]> {
    const PIPEFS_MAGIC: i64 = 0x5049_5045;
    let is_pipe = |fd: &&OwnedFd| rustix::fs::fstatfs(fd).is_ok_and(|fs| fs.f_type == PIPEFS_MAGIC);
    let mut pipes = pipes.iter();
    let [input, output, error] = start.streams.map(|stream| match stream {
        Stream::Terminal => terminal.context("a stream needs a terminal"),
        Stream::Pipe => pipes.next().filter(is_pipe).context("only a pipe may enter a session"),
        Stream::Null => Ok(null),
    });
    Ok([input?, output?, error?])
}

fn take_streams([input, output, error]: [&OwnedFd; 3]) -> Result<(), Errno> {
    dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(error))
}

/// Each names a folder in `TMPDIR`. Chromium's crash reporter would otherwise try the user's
/// profile, which is a secret, and ccache would ask about /run/user for each file.
fn scratch_variables(tmpdir: &Bytes) -> [(&'static str, PathBuf); 2] {
    [("BREAKPAD_DUMP_LOCATION", "crash-reports"), ("CCACHE_TEMPDIR", "ccache")]
        .map(|(name, folder)| (name, tmpdir.as_path().join(folder)))
}

/// Becomes the command, or returns the status that a shell would.
fn exec(start: &Start, tmpdir: Option<&Bytes>, terminal: Option<&OwnedFd>) -> i32 {
    let Some((program, args)) = start.argv.split_first() else { return 127 };
    let prepare = || {
        process::setpgid(None, None)?;
        if let Some(terminal) = terminal {
            rustix::termios::tcsetpgrp(terminal, process::getpid())?;
        }
        sys::reset_signals();
        for signal in start.ignored.iter().flat_map(|&signal| Signal::try_from(signal)) {
            sys::set_disposition(signal, SigHandler::SigIgn);
        }
        // The supervisor must read the arguments of the execve that follows.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)
    };
    let error = match prepare() {
        Err(errno) => errno.into(),
        Ok(()) => Command::new(program.as_os_str())
            .args(args.iter().map(Bytes::as_os_str))
            .env_clear()
            .envs(tmpdir.into_iter().flat_map(scratch_variables))
            .envs(start.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())))
            .envs(tmpdir.map(|it| ("TMPDIR", it.as_os_str())))
            .exec(),
    };
    eprintln!("vaultsudo-run: cannot run {program}: {error}");
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

/// Reaps orphans, and relays signals and stops, until the command ends or the channel closes.
fn monitor(command: Pid, control: &OwnedFd) -> Result<FromInit> {
    let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
    loop {
        children.read_signal()?;
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if pid != command {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                wire::send(control, &FromInit::Stopped(signal), &[])?;
            }
            let exited = status.exit_status().map(FromInit::Exited);
            if let Some(ending) = exited.or(status.terminating_signal().map(FromInit::Killed)) {
                return Ok(ending);
            }
        }
        let mut sources =
            [PollFd::new(control, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
        poll(&mut sources, None)?;
        if !sources[0].revents().is_empty()
            && let ToInit::Signal(signal) = wire::receive(control)?
            && let Some(signal) = process::Signal::from_named_raw(signal)
        {
            // Fails only if the command has just ended.
            let _ = process::getpgid(Some(command))
                .and_then(|group| process::kill_process_group(group, signal));
        }
    }
}
