//! The signed chain of decisions. docs/audit-format.md gives the format.
//!
//! [`Chain`] is the one writer. [`read`] and [`verify`] need no daemon and take no lock.

#![forbid(unsafe_code)]

mod active;
pub mod anchor;
pub mod bundle;
mod chain;
mod describe;
pub mod disk;
mod error;
mod head;
mod key;
mod lineage;
mod lines;
mod pass;
pub mod policies;
mod prune;
mod reader;
mod record;
mod seal;
mod search;
mod seen;
mod segments;
mod tail;
mod verify;
pub mod webauthn;

pub use active::SEGMENT_BYTES;
pub use chain::Chain;
pub use describe::approver as describe_approver;
pub use ed25519_dalek::VerifyingKey;
pub use error::{Error, Fault};
pub use lines::MAX_LINE;
pub use prune::Pruning;
pub use reader::{Reader, read, read_near, seq_before};
pub use record::Record;
pub use seal::to_ascii;
pub use search::{LONGEST_FOUND, is_among, search};
pub use seen::Seen;
pub use verify::{Verified, verify, verify_with};
