//! The key is made once, kept private, and never silently replaced.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use vaultsudo_audit::{Chain, Error, read, verify};

use crate::scratch::Scratch;

#[test]
fn only_the_public_key_is_public() {
    let chain = Scratch::new();
    fs::create_dir(chain.layout.audit()).unwrap();
    chain.add(1);
    let mode = |path: PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([chain.layout.audit(), chain.layout.state()].map(mode), [0o700; 2]);
    assert_eq!([chain.key(), chain.note(), chain.segment()].map(mode), [0o600; 3]);
    assert_eq!(mode(chain.layout.public_key()), 0o644);
}

#[test]
fn a_missing_key_is_an_error_while_any_trace_of_it_is_left() {
    for kept in 0..3 {
        let chain = Scratch::with(1);
        let mut gone = vec![chain.segment(), chain.note(), chain.layout.public_key(), chain.key()];
        gone.remove(kept);
        gone.iter().for_each(|file| fs::remove_file(file).unwrap());
        assert!(matches!(Chain::open(&chain.layout), Err(Error::MissingKey(_))));
        assert!(!chain.key().exists());
    }
}

#[test]
fn a_damaged_or_replaced_key_is_an_error() {
    let chain = Scratch::with(1);
    fs::write(chain.key(), "vaultsudo-ed25519-secret-v1 00\n").unwrap();
    assert!(matches!(Chain::open(&chain.layout), Err(Error::BadKey(_))));
    fs::copy(Scratch::with(1).key(), chain.key()).unwrap();
    assert!(matches!(Chain::open(&chain.layout), Err(Error::WrongKey { .. })));
}

#[test]
fn verifying_needs_no_secret() {
    let chain = Scratch::with(2);
    fs::remove_file(chain.key()).unwrap();
    assert_eq!(chain.verified(), 2);
}

#[test]
fn a_place_with_no_chain_is_not_an_intact_chain() {
    let layout = &Scratch::new().layout;
    assert!(matches!(verify(layout), Err(Error::Missing(_))));
    assert!(matches!(read(layout), Err(Error::Missing(_))));
}

#[test]
fn a_reader_without_access_is_told_so_and_not_of_tampering() {
    let chain = Scratch::with(1);
    let set_mode = |mode| {
        for folder in [chain.layout.audit(), chain.layout.state()] {
            fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
        }
    };
    // Capabilities belong to a thread, and without them root too is bound by modes.
    let unprivileged = || {
        let mut sets = capabilities(None).unwrap();
        sets.effective = CapabilitySet::empty();
        set_capabilities(None, sets).unwrap();
        [verify(&chain.layout).err(), read(&chain.layout).err()]
    };
    set_mode(0);
    let errors = std::thread::scope(|scope| scope.spawn(unprivileged).join().unwrap());
    set_mode(0o700);
    assert!(errors.into_iter().all(|error| error.unwrap().is_permission_denied()));
}
