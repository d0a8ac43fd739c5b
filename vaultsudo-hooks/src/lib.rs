//! Loads the eBPF programs once, and attaches them to each session's cgroups.

mod btf;
mod error;
mod lsm;
#[allow(unsafe_code)]
mod sys;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aya::maps::{Map, MapData};
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use aya_obj::generated::bpf_attach_type::{self, *};
use vaultsudo_common::kernel::SessionState;
use vaultsudo_common::session::GATEWAY;

pub use crate::error::Error;
pub use crate::lsm::{Entry, Lsm};

static OBJECT: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("VAULTSUDO_EBPF"), "/vaultsudo-ebpf"));

/// For the session's own cgroup, and so for all three beneath it.
const SESSION_HOOKS: &[(&str, bpf_attach_type)] = &[
    ("egress", BPF_CGROUP_INET_EGRESS),
    ("ingress", BPF_CGROUP_INET_INGRESS),
    ("connect4", BPF_CGROUP_INET4_CONNECT),
    ("connect6", BPF_CGROUP_INET6_CONNECT),
    ("bind4", BPF_CGROUP_INET4_BIND),
    ("bind6", BPF_CGROUP_INET6_BIND),
    ("peer_name4", BPF_CGROUP_INET4_GETPEERNAME),
    ("peer_name6", BPF_CGROUP_INET6_GETPEERNAME),
    ("send4", BPF_CGROUP_UDP4_SENDMSG),
    ("send6", BPF_CGROUP_UDP6_SENDMSG),
    ("receive4", BPF_CGROUP_UDP4_RECVMSG),
    ("receive6", BPF_CGROUP_UDP6_RECVMSG),
    ("set_option", BPF_CGROUP_SETSOCKOPT),
    ("progress", BPF_CGROUP_SOCK_OPS),
    // Last, so that when the init sees this one refuse, the others are there too.
    ("create", BPF_CGROUP_INET_SOCK_CREATE),
];
const GATEWAY_HOOKS: &[(&str, bpf_attach_type)] =
    &[("gateway_create", BPF_CGROUP_INET_SOCK_CREATE), ("gateway_origin", BPF_CGROUP_GETSOCKOPT)];

/// The programs, verified and in the kernel. Dropping this detaches nothing.
pub struct Hooks {
    session: Vec<Hook>,
    gateway: Vec<Hook>,
    states: MapData,
    log: Option<Log>,
}

struct Hook {
    program: OwnedFd,
    point: bpf_attach_type,
}

/// Refusals that raise no request, such as UDP: at most one line a second for each session.
/// Left unread, lines are lost and nothing else happens.
pub struct Log(EbpfLogger<&'static dyn log::Log>);

impl Hooks {
    pub fn load() -> Result<Self, Error> {
        let hooks = Self::load_object();
        // aya parses the kernel's BTF whether or not it is needed, which takes many megabytes.
        sys::return_freed_memory();
        hooks
    }

    fn load_object() -> Result<Self, Error> {
        let mut object = EbpfLoader::new().btf(None).load(OBJECT).map_err(Error::load)?;
        let session = load_hooks(&mut object, SESSION_HOOKS)?;
        let gateway = load_hooks(&mut object, GATEWAY_HOOKS)?;
        let log = Log(EbpfLogger::init(&mut object).map_err(Error::load)?);
        let Some(Map::CgroupStorage(states)) = object.take_map("SESSIONS") else {
            unreachable!("the embedded object has this map");
        };
        Ok(Self { session, gateway, states, log: Some(log) })
    }

    /// Confines the session whose cgroup this is. Call it once, before any process is in there.
    /// The hooks and their state last exactly as long as the cgroup.
    pub fn attach(&self, session_cgroup: &Path) -> Result<(), Error> {
        let attach = || {
            attach_hooks(&self.gateway, &session_cgroup.join(GATEWAY))?;
            let id = attach_hooks(&self.session, session_cgroup)?.metadata()?.ino();
            sys::set_state(self.states.fd().as_fd(), &SessionState { id, ..Default::default() })
        };
        attach().map_err(|cause| Error::Attach { cgroup: session_cgroup.into(), cause })
    }

    /// Gives the log to the first caller. Set the `log` crate's logger before [`Self::load`].
    pub fn take_log(&mut self) -> Option<Log> {
        self.log.take()
    }
}

impl Log {
    /// Passes the waiting lines to the `log` crate. Call it when the descriptor is readable.
    pub fn flush(&mut self) {
        self.0.flush();
    }
}

impl AsRawFd for Log {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn load_hooks(object: &mut Ebpf, hooks: &[(&str, bpf_attach_type)]) -> Result<Vec<Hook>, Error> {
    let load = |&(name, point): &(&str, _)| {
        let program = object.program_mut(name).expect("the embedded object has each hook");
        Ok(Hook { program: load_program(program).map_err(Error::load)?, point })
    };
    hooks.iter().map(load).collect()
}

fn load_program(program: &mut Program) -> Result<OwnedFd, ProgramError> {
    match program {
        Program::CgroupSkb(program) => program.load(),
        Program::CgroupSock(program) => program.load(),
        Program::CgroupSockAddr(program) => program.load(),
        Program::CgroupSockopt(program) => program.load(),
        Program::SockOps(program) => program.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    }?;
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}

fn attach_hooks(hooks: &[Hook], cgroup: &Path) -> io::Result<File> {
    let cgroup = File::open(cgroup)?;
    for hook in hooks {
        sys::attach(hook.program.as_fd(), cgroup.as_fd(), hook.point)?;
    }
    Ok(cgroup)
}
