//! `connect` and `bind`. Unix sockets are judged here, since a read-only mount does not stop them.
//! IP sockets are the hooks' and the gateway's business.

mod names;
mod syslog;

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use vaultsudo_common::action::Target;
use vaultsudo_common::activity::Connects;
use vaultsudo_common::keys::Service;
use vaultsudo_common::{Action, Bytes, Verdict};

pub use self::names::Bound;
use self::names::{Name, address_of};
use super::{Attempt, target};
use crate::call::{At, New, Subject};
use crate::gate::{Objection, Permit, Stop};
use crate::serve::{DONE, Reply, Trapped};
use crate::view::{Stat, by_descriptor};
use crate::{keys, remotes, sys};

impl Attempt<'_> {
    pub(super) fn connect(&mut self, number: i32, address: &[u8]) -> Result<Reply, Stop> {
        let socket = self.caller.descriptor(number)?;
        let domain = sockopt::socket_domain(&socket)?;
        if matches!(domain, AddressFamily::INET | AddressFamily::INET6) {
            let (gateway, cookie) = (&self.supervisor.gateway, sockopt::socket_cookie(&socket)?);
            gateway.expect(cookie, self.caller.pid()?);
            self.memory.remotes.refresh(gateway, &self.supervisor.session, &*self.views);
            remotes::announce_git(gateway, self.caller, cookie);
        }
        match Name::of(domain, address)? {
            Name::Path(path) if syslog::PATHS.contains(&path) && crate::elevated::is_sudo() => {
                self.connect_pair(number, &socket, |_, lines| syslog::discard(lines))
            }
            Name::Path(path) => match self.supervisor.keys.service(path) {
                Some(service) => self.connect_keys(number, &socket, service),
                None => self.connect_path(socket, path),
            },
            Name::Abstract(name) => self.connect_abstract(socket, name, address),
            Name::Other => {
                let _permit = self.gate.harmless()?;
                Ok(connect(socket, address.to_vec(), None)?)
            }
        }
    }

    fn connect_keys(
        &mut self,
        number: i32,
        socket: &OwnedFd,
        service: Service,
    ) -> Result<Reply, Stop> {
        if sockopt::socket_type(socket)? != SocketType::STREAM {
            return Err(Errno::PROTOTYPE.into());
        }
        let supervisor = self.supervisor;
        self.connect_pair(number, socket, move |trapped, far| {
            keys::visit(supervisor, trapped.caller.clone(), service, far.into())
        })
    }

    /// For a server with no address. One end of a pair takes the place of the caller's socket, and
    /// `serve` gets the other.
    fn connect_pair(
        &mut self,
        number: i32,
        socket: &OwnedFd,
        serve: impl FnOnce(&Trapped, OwnedFd) -> Result<(), Errno> + Send + 'static,
    ) -> Result<Reply, Stop> {
        let _permit = self.gate.harmless()?;
        let kind = sockopt::socket_type(socket)?;
        let (near, far) = net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        fs::fcntl_setfl(&near, fs::fcntl_getfl(socket)? & OFlags::NONBLOCK)?;
        let (listener, cloexec) = (&self.supervisor.listener, self.caller.closes_on_exec(number)?);
        Ok(Reply::Later(Box::new(move |patience| {
            serve(patience.trapped, far)?;
            let trap = &patience.trapped.trap;
            listener.inject_at(trap, near.as_fd(), Some(number), cloexec).map(|_| DONE)
        })))
    }

    fn connect_path(&mut self, socket: OwnedFd, path: &[u8]) -> Result<Reply, Stop> {
        let at = At { from: libc::AT_FDCWD, path: path.to_vec() };
        let server = self.pin(&Subject::Named { at, flags: AtFlags::empty() })?;
        let address = address_of(by_descriptor(&server.fd).as_bytes());
        let _permit = if self.memory.sockets.has_file(&server.stat) {
            self.gate.harmless()?
        } else {
            let file = target(&server)?;
            let database = self.guards.policy.database_at(file.path.as_path());
            let action = Action::ConnectUnix { socket: file };
            let permit = self.pass_to_connect(&socket, action, || names::is_listening(&address))?;
            if let Some(database) = database {
                let gateway = &self.supervisor.gateway;
                crate::databases::connect(gateway, self.caller, database, &socket, &server.fd)?;
                return Ok(DONE);
            }
            permit
        };
        Ok(connect(socket, address, Some(server.fd))?)
    }

    fn connect_abstract(
        &mut self,
        socket: OwnedFd,
        name: &[u8],
        address: &[u8],
    ) -> Result<Reply, Stop> {
        let _permit = if self.memory.sockets.has_name(&socket, name)? {
            self.gate.harmless()?
        } else {
            let action = Action::ConnectAbstract { name: name.into() };
            self.pass_to_connect(&socket, action, || names::is_taken(&socket, address))?
        };
        Ok(connect(socket, address.to_vec(), None)?)
    }

    /// For a socket outside the session. `is_there` fails if the connect would.
    fn pass_to_connect(
        &mut self,
        socket: &OwnedFd,
        action: Action,
        is_there: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<Permit, Stop> {
        let mut objection = Objection::of(self.guards.policy.judge(&action));
        if let Action::ConnectUnix { socket: Target { object: Some(object), .. } } = action
            && objection.as_ref().is_some_and(|it| it.is_default)
            && self.supervisor.keys.is_users_agent(object)
        {
            let reason = "this is your own key agent; use the one that $SSH_AUTH_SOCK names";
            objection = Objection::own(Verdict::Never, "key-agents", reason);
        }
        let is_engine =
            objection.as_ref().is_some_and(|it| !it.is_never() && it.rule.is_on_engines());
        self.memory.intents.prune(&self.supervisor.leases, &self.guards.policy);
        let inherited = (is_engine && !self.gate.holds_approval())
            .then(|| self.memory.intents.uses_engine(self.caller, &action));
        let (permit, lease) = match inherited.flatten() {
            Some(lease) => (self.gate.harmless()?, lease),
            None => {
                (self.decide(objection, || is_there().map(|()| action.clone()))?, self.gate.lease)
            }
        };
        if is_engine && permit.approved {
            self.memory.intents.approved_run(self.caller, action.clone(), lease);
        }
        if !permit.approved {
            self.supervisor.activity.connected([Connects { action: action.clone(), count: 1 }], 0);
        }
        if let Some(lease) = lease {
            self.supervisor.leases.tie(socket, lease, action)?;
        }
        Ok(permit)
    }

    pub(super) fn bind(&mut self, socket: i32, address: &[u8]) -> Result<Reply, Stop> {
        let socket = self.caller.descriptor(socket)?;
        match Name::of(sockopt::socket_domain(&socket)?, address)? {
            Name::Path(path) => return self.bind_path(&socket, path, address),
            // The user's X11, ICE and D-Bus clients try such a name before the real server's.
            Name::Abstract([b'/', ..]) if names::is_on_host_network(&socket)? => {
                return Err(Errno::ACCESS.into());
            }
            name => {
                let port = tcp_port(&socket, address)?;
                let objection = self.guards.policy.judge_bind(port).and_then(Objection::of);
                let _permit = match objection {
                    None => self.gate.harmless()?,
                    kept => self.decide(kept, || Ok(Action::Listen { port }))?,
                };
                // Some resolvers bind and then send, with no `connect`.
                self.supervisor.gateway.wait();
                sys::bind(socket.as_fd(), address)?;
                if !matches!(name, Name::Other) || address.len() == size_of::<libc::sa_family_t>() {
                    self.memory.sockets.add_name(&socket);
                }
            }
        }
        Ok(DONE)
    }

    fn bind_path(&mut self, socket: &OwnedFd, path: &[u8], address: &[u8]) -> Result<Reply, Stop> {
        let entry = self.entry(&At { from: libc::AT_FDCWD, path: path.to_vec() })?;
        let new = New::Node { mode: FileType::Socket.as_raw_mode() | 0o777 };
        let permit = self.pass_to_make(&entry, &new).map_err(|stop| match stop {
            Stop::Failed(Errno::EXIST) => Errno::ADDRINUSE.into(),
            stop => stop,
        })?;
        // `bind` takes no descriptor, and `getsockname` repeats its path to programs that then
        // connect to it. So the caller's spelling is used where it plainly means the same here.
        let spelled = Bytes::from(path);
        let cwd = self.caller.link("cwd")?;
        let same =
            entry.path.as_ref().is_some_and(|real| *real == cwd.as_path().join(spelled.as_path()))
                && entry.folder.on_host().is_ok()
                && !crate::view::is_read_only(&entry.folder.fd)?;
        let bind = |folder: &OwnedFd| match same {
            true => rustix::process::chdir(cwd.as_path())
                .and_then(|()| sys::bind(socket.as_fd(), address)),
            false => rustix::process::fchdir(folder)
                .and_then(|()| sys::bind(socket.as_fd(), &address_of(&entry.name))),
        };
        self.keep_and_make(&entry, FileType::Socket.into(), || entry.folder.with(permit, bind))?;
        self.made(&entry);
        self.memory.sockets.add_file(&Stat::at(&entry.folder.fd, &entry.name[..])?);
        Ok(DONE)
    }

    /// `SOCK_SEQPACKET` keeps message bounds as a datagram socket does, but sends only to its peer.
    pub(super) fn datagram_socket(
        &mut self,
        flags: u32,
        protocol: u32,
        pair: Option<u64>,
    ) -> Result<Reply, Stop> {
        if ![0, libc::PF_UNIX as u32].contains(&protocol) {
            return Err(Errno::PROTONOSUPPORT.into());
        }
        let flags = SocketFlags::from_bits_retain(flags);
        let cloexec = flags.contains(SocketFlags::CLOEXEC);
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let Some(pair) = pair else {
            return Ok(Reply::Descriptor {
                fd: net::socket_with(family, kind, flags, None)?,
                cloexec,
            });
        };
        let (one, other) = net::socketpair(family, kind, flags, None)?;
        let inject = |fd: OwnedFd| self.supervisor.listener.inject(self.trap, fd.as_fd(), cloexec);
        self.caller.write(
            pair,
            [inject(one)?.to_ne_bytes(), inject(other)?.to_ne_bytes()].as_flattened(),
        )?;
        Ok(DONE)
    }
}

/// Zero for any other socket. The address's own family is not heeded, as IPv4 takes `AF_UNSPEC` too.
fn tcp_port(socket: &OwnedFd, address: &[u8]) -> Result<u16, Errno> {
    let is_ip =
        matches!(sockopt::socket_domain(socket)?, AddressFamily::INET | AddressFamily::INET6);
    Ok(match *address {
        [_, _, high, low, ..] if is_ip && sockopt::socket_type(socket)? == SocketType::STREAM => {
            u16::from_be_bytes([high, low])
        }
        _ => 0,
    })
}

/// `pinned` is the descriptor that the address leads through.
fn connect(socket: OwnedFd, address: Vec<u8>, pinned: Option<OwnedFd>) -> Result<Reply, Errno> {
    if fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK) {
        return sys::connect(socket.as_fd(), &address).map(|()| DONE);
    }
    Ok(Reply::Later(Box::new(move |patience| {
        let _pinned = pinned;
        patience.block_on(|| sys::connect(socket.as_fd(), &address)).map(|()| DONE)
    })))
}
