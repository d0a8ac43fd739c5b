//! The root process that starts a session's parts, and ends all of them when one ends.
//!
//! ```text
//! keeper ─┬─ gateway
//!         └─ supervisor ── init ── the command
//! ```
//! The supervisor is the init's parent because Yama lets only an ancestor read a process's memory.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};
use rustix::process::{self, WaitOptions};
use rustix::thread::{
    CapabilitySet, ThreadNameSpaceType as Namespaces, move_into_thread_name_spaces,
};
use vaultsudo_common::control::FromInit;
use vaultsudo_common::session::{
    AGENT, Account, Blueprint, Charter, GATEWAY, INSIDE_GID, Keeper, SUPERVISOR,
};
use vaultsudo_common::wire;

use crate::covers::{Covers, Links};
use crate::late::Late;
use crate::namespace;
use crate::own::OwnMounts;
use crate::rights::{self, Limits};
use crate::watch::Watch;
use crate::{Parts, init, sys};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

struct Session<'a> {
    parts: &'a Parts,
    blueprint: Blueprint,
    client: OwnedFd,
    control: OwnedFd,
    cgroup: OwnedFd,
    ledger: OwnedFd,
    /// Never read here, or the init would have the secrets in its memory.
    envelope: OwnedFd,
    rules: OwnedFd,
    spaces: namespace::Namespaces,
}

struct Running {
    /// The init says one byte here when the floor is built, and waits for the warnings.
    to_init: UnixStream,
    // A pidfd for each part.
    init: OwnedFd,
    supervisor: OwnedFd,
    gateway: OwnedFd,
}

pub fn keep(daemon: &UnixStream, parts: &Parts) -> i32 {
    match Session::accept(daemon, parts) {
        Ok((session, terminate)) => {
            let mut own = OwnMounts::new(&session.blueprint, &session.spaces);
            let status = report(&session.control, session.run(&mut own, &terminate));
            session.clear();
            if let Err(error) = own.release() {
                eprintln!("vaultsudo-launcher: cannot release the caches: {error:#}");
            }
            status
        }
        // The daemon connects with nothing to say, to learn whether the launcher is there.
        Err(_) => 1,
    }
}

/// Tells `vaultsudo-run` why, and gives an exit status.
pub fn report<T>(control: &OwnedFd, result: Result<T>) -> i32 {
    let Err(error) = result else { return 0 };
    // The client may be gone, or not reading. Either way the session must end.
    let _ = rustix::io::ioctl_fionbio(control, true);
    let _ = wire::send(control, &FromInit::Failed(format!("{error:#}")), &[]);
    1
}

impl<'a> Session<'a> {
    fn accept(daemon: &UnixStream, parts: &'a Parts) -> Result<(Self, SignalFd)> {
        ensure!(rustix::net::sockopt::socket_peercred(daemon)?.uid.is_root());
        sys::reset_signals();
        process::setsid()?;
        process::set_child_subreaper(Some(process::getpid()))?;
        let terminate = SigSet::from(Signal::SIGTERM);
        terminate.thread_block()?;
        let terminate = SignalFd::with_flags(&terminate, SfdFlags::SFD_CLOEXEC)?;
        let (blueprint, fds) = wire::receive_with_fds(daemon)?;
        let [client, control, cgroup, ledger, envelope, rules] =
            fds.try_into().ok().context("six descriptors")?;
        wire::send(daemon, &Keeper { pid: std::process::id() }, &[])?;
        let spaces = namespace::Namespaces::open()?;
        Ok((
            Self { parts, blueprint, client, control, cgroup, ledger, envelope, rules, spaces },
            terminate,
        ))
    }

    fn run<'s>(&'s self, own: &mut OwnMounts<'s>, terminate: &SignalFd) -> Result<()> {
        let (running, links) = self.start()?;
        let mut to_init = &running.to_init;
        let covers = own.prepare().and_then(|()| {
            // First, so that nothing can appear unnoticed between a look and the watch.
            let watch = Watch::begin(&self.blueprint)?;
            let late = Late::begin(&self.blueprint, &self.spaces);
            to_init.read_exact(&mut [0])?;
            move_into_thread_name_spaces(running.init.as_fd(), Namespaces::MOUNT)
                .context("cannot enter the session")?;
            let (mut covers, warnings) = Covers::lay(&self.blueprint, own, watch, late, links)?;
            wire::send(to_init, &warnings, &[])?;
            covers.deepen().map(|()| covers)
        });
        let mut covers = match covers {
            // The init has said why it failed, or a short command is over, and its /proc with it.
            Err(_) if is_ending(&running.init) => return Ok(()),
            covers => covers?,
        };
        let ending = Self::attend(&running, &mut covers, terminate);
        // The sentries go with `covers`, and no process of the session may outlive them.
        let _ = self.kill();
        ending
    }

    fn attend(running: &Running, covers: &mut Covers, terminate: &SignalFd) -> Result<()> {
        loop {
            let Running { init, supervisor, gateway, .. } = running;
            let parts = [terminate.as_fd(), supervisor.as_fd(), init.as_fd(), gateway.as_fd()];
            let sources = parts.into_iter().chain(covers.sources());
            let mut sources: Vec<_> =
                sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            poll(&mut sources, None)?;
            let ready: Vec<bool> = sources.iter().map(|it| !it.revents().is_empty()).collect();
            match ready[..] {
                [true, ..] | [_, false, true, ..] => return Ok(()),
                [_, true, ..] => bail!("the supervisor died"),
                [_, _, _, true, ..] => bail!("the gateway died"),
                _ => covers.react(&ready[4..])?,
            }
        }
    }

    fn start(&self) -> Result<(Running, Links)> {
        let Blueprint { charter, gateway_token, user, gateway_user, client, .. } = &self.blueprint;
        let supervisor_program = self.parts.program("vaultsudo-supervisor")?;
        let gateway_program = self.parts.program("vaultsudo-gateway")?;
        let wardens = rustix::fs::open(self.blueprint.wardens.as_path(), FOLDER, Mode::empty())
            .context("cannot open the daemon's folder")?;
        let limits = Limits::of(*client).context("cannot read the caller's limits")?;
        self.join_caller()?;

        let (to_supervisor, supervisor_stdin) = UnixStream::pair()?;
        let (to_init, init_end) = UnixStream::pair()?;
        let (floor_built, building) = UnixStream::pair()?;
        let agent = self.cgroup(AGENT)?;
        let supervisor = sys::fork_into(self.cgroup(SUPERVISOR)?.as_fd(), 0, || {
            report(
                &self.control,
                (|| {
                    let namespaces = libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC;
                    let init = sys::fork_into(agent.as_fd(), namespaces, || {
                        sys::close_all_but(&[&self.control, &init_end, &building]);
                        let Self { blueprint, parts, control, .. } = self;
                        report(
                            control,
                            init::run(blueprint, &limits, parts, control, &init_end, &building),
                        )
                    })
                    .context(
                        "cannot make namespaces; in a container, VaultSudo needs CAP_SYS_ADMIN",
                    )?;
                    wire::send(&supervisor_stdin, &(), &[init.as_fd()])?;
                    let user = self.blueprint.approved.as_ref().map_or(user, |it| &it.account);
                    let marked =
                        Account { groups: [&user.groups[..], &[INSIDE_GID]].concat(), ..*user };
                    // Root's programs become other users, whose calls must still be read.
                    let mut kept = rights::lent(&self.blueprint);
                    kept.set(CapabilitySet::SYS_PTRACE, !kept.is_empty());
                    let program = &supervisor_program;
                    exec(program, c"vaultsudo-supervisor", &marked, kept, &supervisor_stdin)
                })(),
            )
        })
        .context("cannot start the supervisor")?;
        drop((supervisor_stdin, init_end, building));

        let (to_gateway, gateway_stdin) = UnixStream::pair()?;
        let gateway = sys::fork_into(self.cgroup(GATEWAY)?.as_fd(), 0, || {
            let (program, name, none) =
                (&gateway_program, c"vaultsudo-gateway", CapabilitySet::empty());
            report(&self.control, exec(program, name, gateway_user, none, &gateway_stdin))
        })
        .context("cannot start the gateway")?;
        drop(gateway_stdin);

        let (one, other) = UnixStream::pair()?;
        let ((caches, for_caches), (probes, for_probes)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        let fds = [
            wardens.as_fd(),
            one.as_fd(),
            self.rules.as_fd(),
            to_init.as_fd(),
            self.ledger.as_fd(),
            for_caches.as_fd(),
            for_probes.as_fd(),
        ];
        wire::send(&to_supervisor, charter, &fds).context("the supervisor did not start")?;
        let charter = Charter { token: gateway_token.clone(), ..charter.clone() };
        let fds = [wardens.as_fd(), other.as_fd(), self.rules.as_fd(), self.envelope.as_fd()];
        wire::send(&to_gateway, &charter, &fds).context("the gateway did not start")?;
        let ((), mut init) =
            wire::receive_with_fds(&to_supervisor).context("the init did not start")?;
        let init = init.pop().context("no pidfd")?;
        Ok((Running { to_init: floor_built, init, supervisor, gateway }, Links { caches, probes }))
    }

    /// A session sees no more of the files or the network than its caller does.
    fn join_caller(&self) -> Result<()> {
        let root = fs::metadata(format!("/proc/{}/root", self.blueprint.client))
            .context("cannot see the caller's root folder")?;
        let own_namespaces = &self.spaces.own;
        let namespaces =
            Namespaces::MOUNT | Namespaces::NETWORK | Namespaces::HOST_NAME_AND_NIS_DOMAIN_NAME;
        move_into_thread_name_spaces(self.client.as_fd(), namespaces)
            .context("cannot enter the caller's namespaces")?;
        // Checked only now, since the caller can move. Anyone can arrange the mounts of a
        // namespace that is owned by a user namespace, and root would build on them.
        let host = rustix::fs::statat(own_namespaces, "user", AtFlags::empty())?.st_ino;
        for kind in ["mnt", "net", "uts"] {
            let joined = openat(own_namespaces, kind, OFlags::CLOEXEC, Mode::empty())?;
            ensure!(
                rustix::fs::fstat(sys::owner_of(joined.as_fd())?)?.st_ino == host,
                "the caller is in another user namespace than the daemon"
            );
        }
        let own = fs::metadata("/")?;
        ensure!(
            (own.dev(), own.ino()) == (root.dev(), root.ino()),
            "a session cannot start inside a chroot. Run vaultsudo-run outside it"
        );
        ensure!(
            fs::read_link("/proc/self").is_ok_and(|pid| pid == std::process::id().to_string()),
            "the caller's /proc is of another PID namespace. Run a daemon in that container"
        );
        Ok(())
    }

    fn cgroup(&self, name: &str) -> Result<OwnedFd> {
        openat(&self.cgroup, name, FOLDER, Mode::empty())
            .with_context(|| format!("cannot open the cgroup {name}"))
    }

    fn kill(&self) -> rustix::io::Result<usize> {
        rustix::io::write(openat(&self.cgroup, "cgroup.kill", OFlags::WRONLY, Mode::empty())?, b"1")
    }

    /// The daemon does this too, but it may be down.
    fn clear(&self) {
        if self.kill().is_ok() {
            while process::wait(WaitOptions::empty()).is_ok() {}
        }
        for name in [AGENT, SUPERVISOR, GATEWAY] {
            let _ = unlinkat(&self.cgroup, name, AtFlags::REMOVEDIR);
        }
    }
}

fn is_ending(init: impl AsFd) -> bool {
    let init: BorrowedFd = init.as_fd();
    let second = rustix::time::Timespec { tv_sec: 1, tv_nsec: 0 };
    poll(&mut [PollFd::new(&init, PollFlags::IN)], Some(&second)) == Ok(1)
}

fn exec(
    program: &File,
    name: &CStr,
    account: &Account,
    kept: CapabilitySet,
    stdin: &UnixStream,
) -> Result<Infallible> {
    sys::reset_signals();
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(rustix::stdio::stderr())?;
    let files = process::getrlimit(process::Resource::Nofile);
    process::setrlimit(
        process::Resource::Nofile,
        process::Rlimit { current: files.maximum, ..files },
    )?;
    rights::become_only(account, kept)?;
    nix::unistd::fexecve::<_, _, CString>(program, &[name], &[])
        .with_context(|| format!("cannot run {}", name.to_string_lossy()))
}
