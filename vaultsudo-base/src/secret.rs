//! Secrets in memory, and keeping them there.

use std::io;

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};
use zeroize::Zeroizing;

pub fn random() -> Zeroizing<[u8; 32]> {
    let mut bytes = Zeroizing::new([0; 32]);
    crate::random::fill(&mut bytes[..]);
    bytes
}

/// Keeps all of this process's memory out of core dumps and swap. Locking only the secret's page
/// would miss the copies that using it leaves on stacks.
pub fn keep_off_disk() -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A thread that changes its ids undoes that. The kernel takes a limit of 1, unlike 0, to
    // forbid piping the dump to a program too.
    let core = |bytes| Rlimit { current: Some(bytes), maximum: getrlimit(Resource::Core).maximum };
    setrlimit(Resource::Core, core(1)).or_else(|_| setrlimit(Resource::Core, core(0)))?;

    // Under a limit, locking would succeed and some later allocation fail. With no allowance it
    // succeeds only with CAP_IPC_LOCK, to which no limit applies.
    let allowance = getrlimit(Resource::Memlock);
    if allowance.current.is_some() {
        setrlimit(Resource::Memlock, Rlimit { current: Some(0), ..allowance })?;
    }
    // Only pages that are used anyway, so the process does not grow.
    let locked = mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT);
    setrlimit(Resource::Memlock, allowance)?;
    locked.map_err(|error| {
        io::Error::other(format!(
            "cannot lock memory, to keep the key out of swap: {error}. This needs CAP_IPC_LOCK, or \
             `ulimit -l unlimited`"
        ))
    })
}
