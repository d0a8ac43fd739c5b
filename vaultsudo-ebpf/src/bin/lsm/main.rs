//! The LSM programs of a session. docs/lsm.md states what they enforce.
//!
//! They are attached to the agent's cgroup and to the supervisor's. The kernel picks a socket's
//! programs by the cgroup that made it, and the others by the calling task's.

#![no_std]
#![no_main]
// The BPF target has no stable atomic addition.
#![allow(internal_features)]
#![feature(core_intrinsics)]

mod caller;
#[path = "../../../../vaultsudo-common/src/kernel/lsm.rs"]
mod layouts;
#[allow(unsafe_code)]
mod sys;

use aya_ebpf::macros::lsm_cgroup;
use aya_ebpf::programs::LsmContext;

use crate::caller::Caller;
use crate::layouts::Field::*;
use crate::layouts::kind::*;
use crate::sys::Object;

/// A refused call fails with EPERM.
const REFUSE: i32 = 0;
const ALLOW: i32 = 1;

const RENAME_EXCHANGE: u32 = 2;
/// Of tmpfs, ramfs and mqueue: all that a session can mount and delete from.
const MEMORY_MAGIC: [u64; 3] = [0x0102_1994, 0x8584_58f6, 0x1980_0202];
const OVERLAY_MAGIC: u64 = 0x794c_7630;
/// How many of a socket's names are tried, the last to be cached first.
const ALIASES: usize = 4;
/// The supervisor replaces a file by renaming a sibling whose name begins like this.
const STAGED: [u8; 11] = *b".vaultsudo-";

// The `path_` hooks see system calls only, and not what overlayfs does in its layers.
#[lsm_cgroup(hook = "path_unlink")]
pub fn unlink(context: LsmContext) -> i32 {
    change(&context, DELETE, Object::argument(&context, 1))
}

#[lsm_cgroup(hook = "path_rmdir")]
pub fn rmdir(context: LsmContext) -> i32 {
    change(&context, DELETE, Object::argument(&context, 1))
}

#[lsm_cgroup(hook = "path_rename")]
pub fn rename(context: LsmContext) -> i32 {
    let (from, to) = (Object::argument(&context, 1), Object::argument(&context, 3));
    let exchanges = context.arg::<u32>(4) & RENAME_EXCHANGE != 0;
    let moves = |from, to| {
        change(&context, MOVE_FROM, from) == ALLOW && change(&context, MOVE_TO, to) == ALLOW
    };
    if moves(from, to) && (!exchanges || moves(to, from)) { ALLOW } else { REFUSE }
}

#[lsm_cgroup(hook = "socket_connect")]
pub fn connect(context: LsmContext) -> i32 {
    let Some(member) = sys::own_member() else { return REFUSE };
    let mut caller = Caller::new(member);
    if caller.supervises() { ALLOW } else { caller.refuse(&context, CONNECT) }
}

/// Runs after [`connect`], once the kernel has found the listener.
#[lsm_cgroup(hook = "unix_stream_connect")]
pub fn connect_unix(context: LsmContext) -> i32 {
    let Some(member) = sys::own_member() else { return REFUSE };
    let listener = Object::argument(&context, 1);
    let cgroup = listener.follow(SocketCgroup).follow(CgroupNode).read(NodeId);
    if sys::member(cgroup).is_some_and(|maker| maker.session == member.session) {
        return ALLOW;
    }
    let mut caller = Caller::new(member);
    let dentry = listener.follow(UnixDentry);
    let inode = dentry.follow(DentryInode);
    let number = inode.read(InodeNumber);
    // OpenSSH binds one name and links another to it. The supervisor has the one that it judged
    // open, which keeps that in this list.
    let mut alias = inode.follow(InodeAliases);
    for _ in 0..ALIASES {
        if alias.is_null() {
            break;
        }
        if caller.name_file(alias.holder(DentryAlias)) && caller.may_connect(number) {
            return ALLOW;
        }
        alias = alias.follow(AliasNext);
    }
    let is_named = match dentry.is_null() {
        true => caller.name_abstract(listener.follow(UnixAddress)),
        false => caller.name_file(dentry),
    };
    if is_named && caller.may_connect(number) {
        return ALLOW;
    }
    caller.refuse(&context, CONNECT)
}

/// Runs for a script and again for its interpreter.
#[lsm_cgroup(hook = "bprm_check_security")]
pub fn exec(context: LsmContext) -> i32 {
    let Some(member) = sys::own_member() else { return REFUSE };
    let mut caller = Caller::new(member);
    let dentry = Object::argument(&context, 0).follow(ProgramFile).follow(FileDentry);
    caller.name_inode(dentry);
    if caller.supervises() || !caller.has(RUN, 0) {
        return ALLOW;
    }
    caller.name_file(dentry);
    caller.refuse(&context, RUN)
}

#[inline(never)]
fn change(context: &LsmContext, kind: u32, dentry: Object) -> i32 {
    let Some(member) = sys::own_member() else { return REFUSE };
    let mut caller = Caller::new(member);
    if !caller.supervises() {
        caller.name_file(dentry);
        return caller.refuse(context, kind);
    }
    caller.name_device(dentry);
    if could_be_own(dentry.follow(DentrySuper)) && !caller.has(HOST, 0) {
        return ALLOW;
    }
    let inode = dentry.follow(DentryInode).read(InodeNumber);
    if caller.name_file(dentry) && (caller.has(ZONE, inode) || caller.has_ticket(kind, inode)) {
        return ALLOW;
    }
    if kind != MOVE_TO && dentry.follow(DentryName).starts_with(STAGED) {
        return ALLOW;
    }
    caller.refuse(context, kind)
}

/// An overlay changes the files in its upper folder, so only one of root's can be the caches'.
#[inline(always)]
fn could_be_own(file_system: Object) -> bool {
    match file_system.read(SuperMagic) {
        OVERLAY_MAGIC => file_system.follow(SuperOwner).follow(NamespaceParent).is_null(),
        magic => MEMORY_MAGIC.contains(&magic),
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
