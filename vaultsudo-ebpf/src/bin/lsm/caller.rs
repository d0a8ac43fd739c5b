//! One call: whose it is, what it names, and what the daemon has entered for that name.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::LsmContext;
use aya_log_ebpf::warn;

use crate::REFUSE;
use crate::layouts::Field::*;
use crate::layouts::kind::{CONNECT, LASTING, SOCKET};
use crate::layouts::{Key, Member, NAME_BYTES, PERIOD_MS, REPORTS_PER_PERIOD};
use crate::sys::{self, Object, Query};

/// An abstract name follows the address family and a NUL.
const ABSTRACT_HEAD: u32 = 3;

pub struct Caller {
    member: &'static mut Member,
    query: Query,
}

impl Caller {
    #[inline(always)]
    pub fn new(member: &'static mut Member) -> Self {
        let key = Key { session: member.session, kind: 0, device: 0, name: [0; NAME_BYTES] };
        Self { member, query: Query { bits: 8 * size_of::<Key>() as u32, key } }
    }

    #[inline(always)]
    pub fn supervises(&self) -> bool {
        self.member.supervises != 0
    }

    #[inline(always)]
    pub fn name_device(&mut self, dentry: Object) {
        self.query.key.device = dentry.follow(DentrySuper).read(SuperDevice);
    }

    /// The size tells apart btrfs's subvolumes, which share a device, and a number's next owner.
    #[inline(always)]
    pub fn name_inode(&mut self, dentry: Object) {
        self.name_device(dentry);
        let inode = dentry.follow(DentryInode);
        self.query.key.name[..8].copy_from_slice(&inode.read::<u64>(InodeNumber).to_ne_bytes());
        self.query.key.name[8..16].copy_from_slice(&inode.read::<u64>(InodeSize).to_ne_bytes());
    }

    /// False, with an empty name, if the path could not be had.
    #[inline(always)]
    pub fn name_file(&mut self, dentry: Object) -> bool {
        self.name_device(dentry);
        self.query.key.name[0] = 0;
        sys::write_path(dentry, &mut self.query.key.name)
    }

    #[inline(always)]
    pub fn name_abstract(&mut self, address: Object) -> bool {
        let length = address.read::<u32>(AddressLength).wrapping_sub(ABSTRACT_HEAD);
        address.at(AddressName).plus(ABSTRACT_HEAD).copy(length, &mut self.query.key.name)
    }

    /// Whether an entry of this kind covers the name now.
    #[inline(always)]
    pub fn has(&mut self, kind: u32, inode: u64) -> bool {
        self.query.key.kind = kind;
        sys::terms(&self.query)
            .is_some_and(|it| (it.inode == 0 || it.inode == inode) && sys::now_ms() < it.until)
    }

    #[inline(always)]
    pub fn has_ticket(&mut self, kind: u32, inode: u64) -> bool {
        self.has(kind, inode) || self.has(kind + LASTING, inode)
    }

    #[inline(always)]
    pub fn may_connect(&mut self, inode: u64) -> bool {
        self.has(SOCKET, inode) || self.has_ticket(CONNECT, inode)
    }

    /// Each cgroup has a ration of reports, so that no session fills the ring or the chain.
    #[inline(always)]
    pub fn refuse(&mut self, context: &LsmContext, kind: u32) -> i32 {
        self.query.key.kind = kind;
        let now = sys::now_ms();
        if now >= self.member.period_ends {
            (self.member.period_ends, self.member.reported) = (now + PERIOD_MS, 0);
        }
        if self.member.reported >= REPORTS_PER_PERIOD {
            sys::count(&mut self.member.lost);
            return REFUSE;
        }
        sys::count(&mut self.member.reported);
        if !sys::report(&self.query.key, self.supervises()) {
            sys::count(&mut self.member.lost);
            warn!(context, "the LSM wall had no room to report process {}", context.tgid());
        }
        REFUSE
    }
}
