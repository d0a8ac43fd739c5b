//! Verifying follows a change of key that the old key signed, and no other.

use std::fs;

use ed25519_dalek::SigningKey;
use vaultsudo_audit::{Chain, Error, Fault, verify_with};

use crate::scratch::{RECORD_DOMAIN, Scratch, body, entry, seal};

pub fn key(seed: u8) -> SigningKey {
    SigningKey::from_bytes(&[seed; 32])
}

pub fn verified_by(chain: &Scratch, trusted: &SigningKey) -> Result<Vec<u64>, Error> {
    let key = trusted.verifying_key();
    Ok(verify_with(&chain.layout, &key, Vec::new(), |all, seen| all.push(seen.seq))?.1)
}

#[test]
fn any_key_of_the_chain_verifies_it_and_no_other() {
    let chain = Scratch::with(1);
    let mut writer = chain.open();
    writer.rotate(key(2)).unwrap();
    writer.append(&[entry("a"), entry("b")]).unwrap();
    writer.rotate(key(3)).unwrap();
    for trusted in [chain.signing_key(), key(2), key(3)] {
        assert_eq!(verified_by(&chain, &trusted).unwrap(), [1, 2, 3, 4, 5]);
    }
    let error = verified_by(&chain, &key(4)).unwrap_err();
    assert!(matches!(error, Error::Broken { record: 1, fault: Fault::OtherKey(_), .. }));
}

#[test]
fn a_retired_key_signs_nothing_more() {
    let chain = Scratch::with(1);
    let mut writer = chain.open();
    writer.rotate(key(2)).unwrap();
    writer.append(&[entry("a")]).unwrap();
    let lines = chain.lines();
    chain.store(lines[..2].concat() + &seal(body(&lines[2]), RECORD_DOMAIN, &chain.signing_key()));
    assert!(matches!(chain.fault(), (3, 3, Fault::OtherKey(_))));
}

#[test]
fn a_forger_gains_nothing_by_handing_over_to_the_trusted_key() {
    let (chain, forged) = (Scratch::new(), Scratch::with(1));
    drop(chain.open());
    forged.open().rotate(chain.signing_key()).unwrap();
    chain.store(forged.bytes());
    assert!(matches!(chain.fault(), (1, 1, Fault::OtherKey(_))));
}

#[test]
fn after_a_crash_a_key_takes_over_only_the_head_that_it_signed() {
    let chain = Scratch::with(1);
    let (old, note) = (chain.signing_key(), fs::read(chain.note()).unwrap());
    let open =
        |next: Option<u8>| Chain::open_with(&chain.layout, |_| Ok((old.clone(), next.map(key))));
    assert_eq!(open(Some(2)).unwrap().key(), old.verifying_key());
    chain.open().rotate(key(2)).unwrap();
    assert_eq!(open(Some(2)).unwrap().key(), key(2).verifying_key());

    let (accepted, handover) =
        (fs::read(chain.note()).unwrap(), chain.note().with_extension("head.next"));
    fs::write(chain.note(), &note).unwrap();
    assert_eq!(chain.verified(), 2);
    assert!(matches!(open(None), Err(Error::MissingKey(_))));
    assert!(matches!(open(Some(2)), Err(Error::NotHandedOver(_))));
    fs::write(&handover, &accepted).unwrap();
    open(Some(2)).unwrap().append(&[entry("a")]).unwrap();
    assert_eq!(verified_by(&chain, &key(2)).unwrap(), [1, 2, 3]);
    assert!(!handover.exists());

    // Whoever has the old key hands another history over, with the genuine acceptance.
    chain.store(&chain.lines()[0]);
    fs::write(chain.note(), &note).unwrap();
    open(None).unwrap().rotate(key(2)).unwrap();
    fs::write(chain.note(), &note).unwrap();
    fs::write(&handover, &accepted).unwrap();
    open(Some(2)).unwrap().append(&[entry("a")]).unwrap();
    assert!(verified_by(&chain, &key(2)).is_err());
}
