//! Giving up root.

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid};
use rustix::process::{DumpableBehavior, Signal};
use rustix::thread::{self, CapabilitiesSecureBits as Bits, CapabilitySet, CapabilitySets};
use vaultsudo_common::elevation::Rights;
use vaultsudo_common::session::{Account, Blueprint};

use crate::sys;

/// What root has in a sibling: its power over files and users. With any over mounts, devices,
/// the network, other processes or the kernel, it could take the session's walls down.
const ROOTS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT);

/// The capabilities of the session's command. There are none, unless it is `sudo`'s as root.
pub fn lent(blueprint: &Blueprint) -> CapabilitySet {
    let is_root = blueprint.charter.session.rights.as_ref().is_some_and(Rights::are_roots);
    if is_root { ROOTS } else { CapabilitySet::empty() }
}

/// Becomes `account` with no capability but `kept` and no way to gain one, even if it is root. The
/// process then dies with its parent, and cannot be traced by its own user.
pub fn become_only(account: &Account, kept: CapabilitySet) -> Result<()> {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    take_groups(account)?;
    unistd::setresgid(gid, gid, gid).context("cannot set the group")?;
    // Otherwise uid 0 regains every capability at each exec.
    if kept.is_empty() {
        thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED)
            .context("cannot set the secure bits; the launcher needs CAP_SETPCAP")?;
    }
    let all = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|&capability| !kept.contains(capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped.context("cannot empty the bounding set")?,
        }
    }
    unistd::setresuid(uid, uid, uid).context("cannot set the user")?;
    let kept = kept & thread::capabilities(None)?.permitted;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).context("cannot drop capabilities")?;
    thread::set_no_new_privs(true)?;
    // A change of user resets both of these, so they come last.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Runs `work` with the user's access to files and root's right to mount. Root thus opens no path
/// that the user could not, and homes on NFS or FUSE, which shut root out, still work.
pub fn with_file_access<T>(account: &Account, work: impl FnOnce() -> Result<T>) -> Result<T> {
    take_groups(account)?;
    let gid = unistd::setfsgid(Gid::from_raw(account.gid));
    let uid = unistd::setfsuid(Uid::from_raw(account.uid));
    let result = work();
    unistd::setfsuid(uid);
    unistd::setfsgid(gid);
    result
}

/// Runs `work` with the capabilities that taking on a user's id has put aside.
pub fn with_capabilities<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: before.permitted, ..before })?;
    let result = work();
    thread::set_capabilities(None, before)?;
    result
}

/// What `work` makes counts against this user's limits, so that nobody can use up root's or
/// another user's.
pub fn on_account_of<T>(uid: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    unistd::seteuid(uid.into())?;
    let result = with_capabilities(work);
    unistd::seteuid(0.into())?;
    result
}

fn take_groups(account: &Account) -> Result<()> {
    let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from_raw).collect();
    unistd::setgroups(&groups).context("cannot set the supplementary groups")
}

/// A process's resource limits: soft and hard, in the order of their numbers.
pub struct Limits(Vec<(u64, u64)>);

impl Limits {
    /// From `/proc`, because `prlimit` on another user's process needs CAP_SYS_RESOURCE.
    pub fn of(pid: u32) -> Result<Self> {
        const NAME_COLUMNS: usize = 26;
        let table = std::fs::read_to_string(format!("/proc/{pid}/limits"))?;
        let row = |line: &str| {
            let mut values = line.get(NAME_COLUMNS..)?.split_whitespace().map(|word| match word {
                "unlimited" => Some(u64::MAX),
                number => number.parse().ok(),
            });
            values.next()?.zip(values.next()?)
        };
        table.lines().skip(1).map(row).collect::<Option<_>>().map(Self).context("unknown format")
    }

    /// All but the limit on core files, which is zero: the kernel makes and replaces those with no
    /// call to trap, in any folder that is mounted writable.
    pub fn apply(&self) -> Result<()> {
        (0..).zip(&self.0).try_for_each(|(resource, &limit)| {
            let is_core = resource == rustix::process::Resource::Core as u32;
            let (soft, hard) = if is_core { (0, 0) } else { limit };
            sys::set_limit(resource, soft, hard)
                .with_context(|| format!("cannot set resource limit {resource}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Resource, getrlimit};

    use super::*;

    #[test]
    fn limits_are_read_in_the_order_of_their_numbers() {
        let Limits(limits) = Limits::of(std::process::id()).unwrap();
        for resource in [Resource::Stack, Resource::Nofile, Resource::Rttime] {
            let own = getrlimit(resource);
            let expected = (own.current.unwrap_or(u64::MAX), own.maximum.unwrap_or(u64::MAX));
            assert_eq!(limits[resource as usize], expected);
        }
    }
}
