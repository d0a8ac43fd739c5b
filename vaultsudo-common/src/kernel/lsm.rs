//! Layouts shared with the LSM programs. As with `kernel.rs`, they compile this same file, and no
//! type has hidden padding. The maps outlast the daemon, so a new layout needs new pins.

/// How much of a name the kernel compares. With the rest of a [`Key`], it is all that a trie takes.
pub const NAME_BYTES: usize = 240;
/// How many refusals of a cgroup get a report each in one period. The rest are counted.
pub const REPORTS_PER_PERIOD: u64 = 64;
pub const PERIOD_MS: u64 = 60_000;

pub type SessionKey = [u8; 8];

/// What the programs keep for a cgroup that they are attached to.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Member {
    pub session: SessionKey,
    /// 1 for the supervisor's cgroup, and 0 for the agent's.
    pub supervises: u64,
    pub period_ends: u64,
    pub reported: u64,
    /// Refusals with no report.
    pub lost: u64,
}

/// What an entry says of its name. `RUN` to `CONNECT` are also what a report says was refused.
pub mod kind {
    /// The supervisor may delete and rename here.
    pub const ZONE: u32 = 1;
    /// The supervisor may connect here.
    pub const SOCKET: u32 = 2;
    /// This file system is the host's, though it may look like one that a session mounts.
    pub const HOST: u32 = 3;
    /// The agent may not run this. The name is an inode's number and size.
    pub const RUN: u32 = 4;
    // Tickets.
    pub const DELETE: u32 = 5;
    pub const MOVE_FROM: u32 = 6;
    pub const MOVE_TO: u32 = 7;
    pub const CONNECT: u32 = 8;
    /// Added to a ticket's kind if it also serves later calls. The kernel heeds only the longest
    /// match of a kind, so a ticket for one call would otherwise hide it.
    pub const LASTING: u32 = 16;
}

/// An entry covers each key that begins as it does.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub session: SessionKey,
    pub kind: u32,
    /// In the kernel's own encoding. Zero for an abstract socket.
    pub device: u32,
    /// A path from the root of that file system, with a slash after it, so no mount can disguise
    /// it. Or an abstract socket's name. Zeros fill the rest.
    pub name: [u8; NAME_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    /// Milliseconds of `CLOCK_BOOTTIME`.
    pub until: u64,
    /// The inode that the name must lead to, or zero for any.
    pub inode: u64,
}

/// A refusal. The key of a program has its path.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Report {
    pub key: Key,
    pub command: [u8; 16],
    pub pid: u32,
    pub supervises: u32,
}

macro_rules! fields {
    ($($field:ident $path:literal)*) => {
        /// The kernel's fields that the programs read. The loader finds their offsets in its BTF.
        #[derive(Clone, Copy)]
        pub enum Field { $($field),* }
        pub const FIELDS: [&str; [$($path),*].len()] = [$($path),*];
    };
}

fields! {
    DentryParent "dentry.d_parent"
    DentryName "dentry.d_name.name"
    DentryNameLength "dentry.d_name.len"
    DentryInode "dentry.d_inode"
    DentrySuper "dentry.d_sb"
    DentryAlias "dentry.d_u.d_alias"
    AliasNext "hlist_node.next"
    SuperDevice "super_block.s_dev"
    SuperMagic "super_block.s_magic"
    SuperOwner "super_block.s_user_ns"
    NamespaceParent "user_namespace.parent"
    InodeAliases "inode.i_dentry.first"
    InodeNumber "inode.i_ino"
    InodeSize "inode.i_size"
    ProgramFile "linux_binprm.file"
    FileDentry "file.f_path.dentry"
    SocketCgroup "sock.sk_cgrp_data.cgroup"
    CgroupNode "cgroup.kn"
    NodeId "kernfs_node.id"
    UnixDentry "unix_sock.path.dentry"
    UnixAddress "unix_sock.addr"
    AddressLength "unix_address.len"
    AddressName "unix_address.name"
}
