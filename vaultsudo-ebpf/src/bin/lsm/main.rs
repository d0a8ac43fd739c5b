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
/// Of tmpfs, ramfs, overlayfs and mqueue: all that a session has mounted and can delete from.
const OWN_MAGIC: [u64; 4] = [0x0102_1994, 0x8584_58f6, 0x794c_7630, 0x1980_0202];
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
    let is_named = match dentry.is_null() {
        true => caller.name_abstract(listener.follow(UnixAddress)),
        false => caller.name_file(dentry),
    };
    let inode = dentry.follow(DentryInode).read(InodeNumber);
    if is_named && (caller.has(SOCKET, inode) || caller.has(CONNECT, inode)) {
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
    let magic: u64 = dentry.follow(DentrySuper).read(SuperMagic);
    if OWN_MAGIC.contains(&magic) && !caller.has(HOST, 0) {
        return ALLOW;
    }
    let inode = dentry.follow(DentryInode).read(InodeNumber);
    if caller.name_file(dentry) && (caller.has(ZONE, inode) || caller.has(kind, inode)) {
        return ALLOW;
    }
    if kind != MOVE_TO && dentry.follow(DentryName).starts_with(STAGED) {
        return ALLOW;
    }
    caller.refuse(context, kind)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
