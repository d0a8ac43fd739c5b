//! Fits the one object to the running kernel.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use aya::programs::{LsmCgroup, ProgramError};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use vaultsudo_common::kernel::lsm::FIELDS;

use super::Lsm;
use crate::btf::Btf;
use crate::{Error, Log, sys};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("VAULTSUDO_EBPF"), "/lsm"));

const BTF: &str = "/sys/kernel/btf/vmlinux";
const BPFFS: &str = "/sys/fs/bpf";
/// Goes up with each change to the pinned maps' layouts.
const VERSION: u32 = 1;
const PINNED: [&str; 3] = ["MEMBERS", "ENTRIES", "REPORTS"];
/// Each program, and its hook.
const HOOKS: [(&str, &str); 6] = [
    ("unlink", "path_unlink"),
    ("rmdir", "path_rmdir"),
    ("rename", "path_rename"),
    ("connect", "socket_connect"),
    ("connect_unix", "unix_stream_connect"),
    ("exec", "bprm_check_security"),
];

impl Lsm {
    pub(super) fn load(name: &str) -> Result<Self, Error> {
        // First, because all the rest takes a thousand times as long.
        if let Some(cause) = sys::lsm_refusal() {
            return Err(Error::Lsm(format!("this machine refuses to load LSM programs: {cause}")));
        }
        if !rustix::fs::statfs(BPFFS).is_ok_and(|it| it.f_type as u32 == libc::BPF_FS_MAGIC as u32)
        {
            return Err(Error::Lsm(format!(
                "there is nowhere to pin its maps. Run `mount -t bpf bpf {BPFFS}`, and restart the \
                 daemon"
            )));
        }
        sys::keep_no_freed_memory();
        let offsets = offsets()?;
        let pins = pins(name);
        let is_new = DirBuilder::new().mode(0o700).create(&pins).is_ok();
        Self::load_object(&offsets, &pins).inspect_err(|_| {
            if is_new {
                let _ = fs::remove_dir_all(&pins);
            }
        })
    }

    /// Removes that daemon's pins, of every version. Call it when no session has the programs.
    pub fn unpin(name: &str) {
        let start = format!("{name}-v");
        for folder in fs::read_dir(BPFFS).into_iter().flatten().flatten() {
            if folder.file_name().as_encoded_bytes().starts_with(start.as_bytes()) {
                let _ = fs::remove_dir_all(folder.path());
            }
        }
    }

    fn load_object(offsets: &[u32], pins: &Path) -> Result<Self, Error> {
        let mut object = {
            let mut loader = EbpfLoader::new();
            loader.btf(None).override_global("OFFSETS", offsets, true);
            for name in PINNED {
                loader.map_pin_path(name, pins.join(name));
            }
            loader.load(OBJECT).map_err(Error::lsm)?
        };
        let btf = aya::Btf::from_sys_fs().map_err(Error::lsm)?;
        let programs = HOOKS.iter().map(|hook| load_program(&mut object, hook, &btf));
        let programs = programs.collect::<Result<_, _>>().map_err(Error::lsm)?;
        let log = Log(EbpfLogger::init(&mut object).map_err(Error::lsm)?);
        let [members, trie, reports] =
            PINNED.map(|name| object.take_map(name).expect("the embedded object has each map"));
        Ok(Self {
            programs,
            members: members.try_into().map_err(Error::lsm)?,
            trie: trie.try_into().map_err(Error::lsm)?,
            reports: reports.try_into().map_err(Error::lsm)?,
            log: Some(log),
            fault: None,
            sessions: HashMap::new(),
            anchor: None,
        })
    }
}

pub(super) fn pins(name: &str) -> PathBuf {
    Path::new(BPFFS).join(format!("{name}-v{VERSION}"))
}

fn offsets() -> Result<Vec<u32>, Error> {
    let data = fs::read(BTF).map_err(|cause| {
        Error::Lsm(format!("cannot read {BTF}: {cause}. It needs CONFIG_DEBUG_INFO_BTF"))
    })?;
    let btf = Btf::parse(&data).ok_or_else(|| Error::Lsm(format!("{BTF} has an unknown form")))?;
    let missing = |field| Error::Lsm(format!("this kernel has no field {field}"));
    FIELDS.iter().map(|field| btf.offset(field).ok_or_else(|| missing(field))).collect()
}

fn load_program(
    object: &mut Ebpf,
    (name, hook): &(&str, &str),
    btf: &aya::Btf,
) -> Result<OwnedFd, ProgramError> {
    let program = object.program_mut(name).expect("the embedded object has each hook");
    let program: &mut LsmCgroup = program.try_into()?;
    program.load(hook, btf)?;
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}
