//! Git's formats, apart from any transport. docs/git.md is the manual.
//!
//! [`Order::read`] takes a push's commands apart, [`Graph`] gathers the commits that it carries, and
//! [`prove`] finds what it does to each ref. [`Config`] says where a repository's remotes are.

#![forbid(unsafe_code)]

mod answer;
mod branches;
mod config;
mod delta;
mod fetch;
mod graph;
mod order;
mod pack;
mod packet;
mod proof;
pub mod stream;

use std::io;

pub use answer::Answer;
pub use branches::{Branches, Creations};
pub use config::Config;
pub use fetch::is_fetch;
pub use graph::Graph;
pub use order::{Command, Order};
pub use proof::{Proof, prove};

/// For a server's list of refs: room for 400,000.
pub const REFS_BYTES: usize = 32 << 20;

/// Why a push is turned back unjudged when it does not start from where the refs stand.
pub const STALE: &str =
    "the remote's refs are not where this push expects them; fetch, and push again";

fn malformed(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
