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

    /// Runs a writer for this many records. Returns the last one's number.
    pub fn add(&self, records: usize) -> u64 {
        self.open().append(&vec![entry("something"); records]).unwrap().last().unwrap().seq
    }

    pub fn segment(&self) -> PathBuf {
        self.layout.audit().join("00000000000000000001.jsonl")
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

/// A line made as docs/audit.md says, with none of the crate's code.
pub fn seal(body: &str, domain: &str, key: &SigningKey) -> String {
    let hash = Digest::of(body.as_bytes());
    let signature = hex::encode(key.sign(&[domain.as_bytes(), &[0], &hash.0].concat()).to_bytes());
    format!("{{\"hash\":\"{hash}\",\"sig\":\"{signature}\",\"body\":{body}}}\n")
}

pub fn body(line: &str) -> &str {
    &line[219..line.trim_end().len() - 1]
}
