//! A chain in a scratch folder, and things to put in it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ed25519_dalek::{Signer, SigningKey};
use tempfile::TempDir;
use vaultsudo_audit::{Chain, Error, Fault, verify};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Entry, Event};

pub const RECORD_DOMAIN: &str = "vaultsudo-audit-record-v1";
pub const HEAD_DOMAIN: &str = "vaultsudo-audit-head-v1";

pub struct Scratch {
    pub layout: Layout,
    _folder: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        Self::within(&std::env::temp_dir())
    }

    pub fn within(parent: &Path) -> Self {
        let folder = tempfile::tempdir_in(parent).unwrap();
        Self { layout: Layout::under(folder.path()), _folder: folder }
    }

    pub fn with(records: usize) -> Self {
        let scratch = Self::new();
        scratch.add(records);
        scratch
    }

    pub fn open(&self) -> Chain {
        Chain::open(&self.layout).unwrap()
    }

    /// Runs a writer for this many commits of one record. Returns the last one's number.
    pub fn add(&self, records: usize) -> u64 {
        let mut writer = self.open();
        (0..records).for_each(|_| drop(writer.append(&[entry("something")]).unwrap()));
        writer.head().0
    }

    pub fn segment(&self) -> PathBuf {
        self.segment_from(1)
    }

    pub fn segment_from(&self, first: u64) -> PathBuf {
        self.layout.audit().join(format!("{first:020}.jsonl"))
    }

    pub fn note(&self) -> PathBuf {
        self.layout.state().join("audit.head")
    }

    pub fn key(&self) -> PathBuf {
        self.layout.state().join("audit.key")
    }

    pub fn signing_key(&self) -> SigningKey {
        let text = fs::read_to_string(self.key()).unwrap();
        let digits = text.trim_end().strip_prefix("vaultsudo-ed25519-secret-v1 ").unwrap();
        SigningKey::from_bytes(&hex::FromHex::from_hex(digits).unwrap())
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(self.segment()).unwrap()
    }

    /// With their newlines.
    pub fn lines(&self) -> Vec<String> {
        String::from_utf8(self.bytes()).unwrap().split_inclusive('\n').map(Into::into).collect()
    }

    pub fn store(&self, bytes: impl AsRef<[u8]>) {
        fs::write(self.segment(), bytes).unwrap();
    }

    pub fn push(&self, bytes: impl AsRef<[u8]>) {
        let mut file = fs::File::options().append(true).open(self.segment()).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    pub fn verified(&self) -> u64 {
        verify(&self.layout).unwrap().records
    }

    /// The record, the line and the fault that `verify` names.
    pub fn fault(&self) -> (u64, u64, Fault) {
        match verify(&self.layout) {
            Err(Error::Broken { record, line, fault, .. }) => (record, line, fault),
            other => panic!("expected a broken chain, got {other:?}"),
        }
    }
}

pub fn entry(text: &str) -> Entry {
    let event = Event::Trespass { summary: text.into() };
    Entry { session: Some("s1".into()), uid: Some(1000), event }
}

/// One entry of each kind that a daemon appends.
pub fn every_entry() -> Vec<Entry> {
    include_str!("events.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A signed line made as docs/audit-format.md says, with none of the crate's code.
pub fn seal(body: &str, domain: &str, key: &SigningKey) -> String {
    let (hash, public) = (Digest::of(body.as_bytes()), hex::encode(key.verifying_key()));
    let sig = hex::encode(key.sign(&[domain.as_bytes(), &[0], &hash.0].concat()).to_bytes());
    format!(r#"{{"hash":"{hash}","key":"{public}","sig":"{sig}","body":{body}}}"#) + "\n"
}

pub fn unsigned(body: &str) -> String {
    format!(r#"{{"hash":"{}","body":{body}}}"#, Digest::of(body.as_bytes())) + "\n"
}

fn body_offset(line: &str) -> usize {
    line.find(r#""body":"#).unwrap() + 7
}

pub fn body(line: &str) -> &str {
    &line[body_offset(line)..line.trim_end().len() - 1]
}

pub fn link(line: &str) -> String {
    Digest::of(&line.as_bytes()[..body_offset(line)]).to_string()
}

/// Frames each line's body anew, as a forger would, and mends the links between them.
pub fn relink(lines: &[String], frame: impl Fn(&String, &str) -> String) -> String {
    let mut prev = "0".repeat(64);
    String::from_iter(lines.iter().map(|line| {
        let (start, rest) = body(line).split_once(r#""prev":""#).unwrap();
        let line = frame(line, &format!(r#"{start}"prev":"{prev}{}"#, &rest[64..]));
        prev = link(&line);
        line
    }))
}
