//! What has been stored stays readable, and what comes later is not mistaken for damage.

use std::fs;
use std::path::Path;

use ed25519_dalek::SigningKey;
use vaultsudo_audit::{Chain, Error, read, verify};
use vaultsudo_common::layout::Layout;

use crate::scratch::{
    HEAD_DOMAIN, RECORD_DOMAIN, Scratch, body, entry, every_entry, link, seal, unsigned,
};

/// Has commits of one record and of several, two segments, and a change of key.
fn write_sample(sample: &Path) {
    let layout = Layout::under(sample);
    fs::remove_dir_all(sample).unwrap();
    let [old, new] = [1, 2].map(|seed| SigningKey::from_bytes(&[seed; 32]));
    let public = format!("vaultsudo-ed25519-public-v1 {}\n", hex::encode(old.verifying_key()));
    let empty = format!(
        r#"{{"v":1,"seq":0,"hash":"{0}","link":"{0}","at":{{"segment":1,"offset":0}}}}"#,
        "0".repeat(64)
    );
    fs::create_dir_all(layout.state()).unwrap();
    fs::write(layout.public_key(), public).unwrap();
    let note = format!("{:4095}\n", seal(&empty, HEAD_DOMAIN, &old).trim_end());
    fs::write(layout.state().join("audit.head"), note).unwrap();

    let mut writer = Chain::open_with(&layout, |_| Ok((old, None))).unwrap();
    let entries = every_entry();
    writer.append(&entries[..1]).unwrap();
    writer.append(&entries[1..5]).unwrap();
    writer.rotate(new).unwrap();
    writer.begin_segment().unwrap();
    entries[5..].chunks(2).for_each(|commit| drop(writer.append(commit).unwrap()));
    fs::remove_file(layout.state().join("audit.lock")).unwrap();
}

/// `REWRITE_SAMPLE=1` makes the sample anew, which must not be done once its format is released.
#[test]
fn the_sample_verifies_reads_and_grows() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1");
    if std::env::var_os("REWRITE_SAMPLE").is_some() {
        write_sample(&sample);
    }
    let (old, chain) = (Layout::under(&sample), Scratch::with(1));
    for segment in fs::read_dir(old.audit()).unwrap().map(Result::unwrap) {
        fs::copy(segment.path(), chain.layout.audit().join(segment.file_name())).unwrap();
    }
    fs::copy(old.state().join("audit.head"), chain.note()).unwrap();
    fs::copy(old.public_key(), chain.layout.public_key()).unwrap();

    let records = read(&chain.layout).unwrap().map(Result::unwrap).count() as u64;
    assert!(records > 18 && chain.verified() == records);
    let key = |_: &Layout| Ok((SigningKey::from_bytes(&[2; 32]), None));
    Chain::open_with(&chain.layout, key).unwrap().append(&[entry("more")]).unwrap();
    assert_eq!(chain.verified(), records + 1);
}

#[test]
fn lines_are_as_the_manual_says() {
    let chain = Scratch::new();
    chain.open().append(&[entry("a"), entry("b")]).unwrap();
    let (lines, key) = (chain.lines(), chain.signing_key());
    assert_eq!(lines[0], unsigned(body(&lines[0])));
    assert_eq!(lines[1], seal(body(&lines[1]), RECORD_DOMAIN, &key));
    let start = format!(r#"{{"v":1,"seq":2,"prev":"{}","time":"#, link(&lines[0]));
    assert!(body(&lines[1]).starts_with(&start));
    let head = format!(
        r#"{{"v":1,"seq":2,"hash":"{}","link":"{}","at":{{"segment":1,"offset":{}}}}}"#,
        &lines[1][9..73],
        link(&lines[1]),
        lines[0].len()
    );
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
    for (from, to) in [("trespass", "eclipse"), (r#""time""#, r#""more": 1.0, "time""#)] {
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
