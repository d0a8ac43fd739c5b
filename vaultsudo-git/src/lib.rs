//! Git's formats, apart from any transport. docs/git.md is the manual.
//!
//! [`Order::read`] takes a push's commands apart, [`Graph`] gathers the commits that it carries, and
//! [`prove`] finds what it does to each ref. [`Config`] says where a repository's remotes are.

#![forbid(unsafe_code)]

mod answer;
mod config;
mod delta;
mod fetch;
mod graph;
mod order;
mod pack;
mod packet;
mod proof;

use std::io;

pub use answer::Answer;
pub use config::Config;
pub use fetch::is_fetch;
pub use graph::Graph;
pub use order::{Command, Order};
pub use proof::{Proof, prove};

fn malformed(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
