//! Root's page needs no more than root's uid, by which the daemon knows it.

use rustix::io::Result;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

/// With no new privileges, not even an `exec` as root brings the capabilities back.
pub fn give_up() -> Result<()> {
    set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}
