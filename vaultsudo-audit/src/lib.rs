//! The signed chain of decisions. docs/audit.md gives the format and its limits.
//!
//! [`Chain`] is the one writer. [`read`] and [`verify`] need no daemon and take no lock.

#![forbid(unsafe_code)]

mod chain;
mod describe;
mod disk;
mod error;
mod head;
mod key;
mod lines;
mod record;
mod seal;
mod tail;
mod verify;

pub use chain::Chain;
pub use error::{Error, Fault};
pub use lines::MAX_LINE;
pub use record::{Record, read};
pub use verify::{Verified, verify};
