//! Evidence in one file: some of the chain's records, the policies that they name, and a signed
//! manifest. docs/audit-format.md gives the format.

mod check;
mod endorsements;
mod export;
mod facts;
mod ledger;
mod testimony;

use serde::{Deserialize, Serialize};
use vaultsudo_common::Digest;
use vaultsudo_common::client::Selection;

pub use self::check::{Bundle, Flaw, trusted_key};
pub use self::export::{Draft, export};
pub use self::testimony::Testimony;

pub const MAX_BUNDLE: usize = 256 << 20;

const HEADER: &str = r#"{"bundle":"vaultsudo-audit","v":1}"#;
const POLICY: &str = r#"{"policy":"#;
const MANIFEST: &str = r#"{"manifest":"#;

/// The daemon's word that the chain verified, and that the bundle holds all that was selected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub made: String,
    pub by: u32,
    /// Whose records were selected, or everyone's.
    pub uid: Option<u32>,
    pub selection: Selection,
    /// The first and the last record that the chain held, and the last one's hash.
    pub first: u64,
    pub last: u64,
    pub head: Digest,
    pub records: u64,
    /// The SHA-256 of all before the manifest's line.
    pub content: Digest,
    /// Policies that a record names, and whose text the daemon does not have.
    pub lost_policies: Vec<Digest>,
    /// The line of each record that changed the key.
    pub rotations: Vec<String>,
    pub key_kept_in: Keeping,
    /// The reason that was given, if the chain began by a recovery.
    pub recovery: Option<String>,
}

/// Where the key that signs the manifest is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeping {
    File,
    /// Its counter also agreed with the chain.
    Tpm,
}

#[derive(Serialize, Deserialize)]
struct Policy {
    policy: Digest,
    text: String,
}
