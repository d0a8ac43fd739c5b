//! What has been stored stays readable, and what comes later is not mistaken for damage.

use std::fs;
use std::path::Path;

use vaultsudo_audit::{Chain, Error, read, verify};
use vaultsudo_common::layout::Layout;

use crate::scratch::{HEAD_DOMAIN, RECORD_DOMAIN, Scratch, body, seal};

/// A chain with every event of format 1. Never make it anew: users have chains like it.
pub fn version_1() -> Layout {
    Layout::under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1"))
}

#[test]
fn a_chain_of_version_1_verifies_reads_and_grows() {
    let (old, chain) = (version_1(), Scratch::with(1));
    fs::copy(old.audit().join("00000000000000000001.jsonl"), chain.segment()).unwrap();
    fs::copy(old.state().join("audit.head"), chain.note()).unwrap();
    fs::copy(old.public_key(), chain.layout.public_key()).unwrap();
    fs::write(chain.key(), format!("vaultsudo-ed25519-secret-v1 {}\n", "01".repeat(32))).unwrap();

    assert_eq!(chain.verified(), 18);
    assert_eq!(read(&chain.layout).unwrap().map(Result::unwrap).count(), 18);
    assert_eq!((chain.add(1), chain.verified()), (19, 19));
}

#[test]
fn lines_are_as_the_manual_says() {
    let chain = Scratch::with(1);
    let (line, key) = (&chain.lines()[0], chain.signing_key());
    assert_eq!(*line, seal(body(line), RECORD_DOMAIN, &key));
    let head = format!(r#"{{"v":1,"seq":1,"hash":"{}","offset":0}}"#, &line[9..73]);
    let copy = format!("{:4095}\n", seal(&head, HEAD_DOMAIN, &key).trim_end());
    assert_eq!(fs::read_to_string(chain.note()).unwrap(), copy.repeat(2));
}

/// Adds a genuine second record, edited as a later version might write it.
fn with_later_record(from: &str, to: &str) -> Scratch {
    let chain = Scratch::with(1);
    let note = fs::read(chain.note()).unwrap();
    chain.add(1);
    fs::write(chain.note(), note).unwrap();
    let lines = chain.lines();
    assert!(lines[1].contains(from));
    chain.store(&lines[0]);
    chain.push(seal(&body(&lines[1]).replace(from, to), RECORD_DOMAIN, &chain.signing_key()));
    chain
}

#[test]
fn unknown_events_and_fields_verify() {
    for (from, to) in [("trespass", "checkpoint"), (r#""time""#, r#""more": 1.0, "time""#)] {
        let chain = with_later_record(from, to);
        assert_eq!((chain.add(1), chain.verified()), (3, 3));
    }
}

#[test]
fn a_newer_record_or_note_asks_for_an_upgrade() {
    let newer_note = Scratch::with(1);
    let note = seal(r#"{"v":2,"seq":1}"#, HEAD_DOMAIN, &newer_note.signing_key());
    fs::write(newer_note.note(), note).unwrap();
    for chain in [newer_note, with_later_record(r#""v":1"#, r#""v":2"#)] {
        assert!(matches!(verify(&chain.layout), Err(Error::Newer(_))));
        assert!(matches!(Chain::open(&chain.layout), Err(Error::Newer(_))));
    }
}
