//! Root's page needs no more than root's uid, by which the daemon knows it.

use rustix::io::Result;
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
};

/// With no new privileges, not even an `exec` as root brings the capabilities back.
pub fn give_up_all_but(kept: CapabilitySet) -> Result<()> {
    set_no_new_privs(true)?;
    let (kept, inheritable) = (capabilities(None)?.effective & kept, CapabilitySet::empty());
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })
}
