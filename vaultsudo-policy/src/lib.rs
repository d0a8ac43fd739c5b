//! Turns policy text and an action into a verdict, with no I/O of its own. docs/policy.md is the manual.
//!
//! [`load`] reads rules from text. [`Policy::new`] compiles them for one session's folders, and
//! [`Policy::judge`] or a [`Cursor`] then gives a [`Ruling`].

#![forbid(unsafe_code)]

mod apis;
mod commands;
mod demands;
pub mod elevation;
mod endpoint;
mod error;
mod files;
mod fixed;
mod http;
mod keys;
mod layers;
mod links;
mod lint;
mod load;
mod mounts;
mod names;
mod outline;
mod pattern;
mod places;
mod policy;
mod profile;
mod push;
mod repository;
mod ruling;
pub mod scope;
pub mod sentinel;
pub mod shelf;
pub mod signed;
mod spelling;
mod sql;
mod suggest;
mod targets;
pub mod tokens;
mod tools;
mod trie;

pub use apis::{ModelApi, rule_for_models};
pub use commands::{Flag, Reading, carries_out, rider};
pub use endpoint::host_name;
pub use error::Error;
pub use files::Cursor;
pub use http::Bound;
pub use keys::connection;
pub use layers::{Lower, loosens, read_lower, stack};
pub use links::Links;
pub use lint::lint;
pub use load::{MAX_BYTES, MAX_RULES, Source, load};
pub use outline::Outline;
pub use pattern::escape;
pub use places::arrange;
pub use policy::Policy;
pub use profile::Profile;
pub use ruling::Ruling;
pub use shelf::Shelf;
pub use suggest::{Asked, suggest};
pub use tools::{Fence, names_in, scopes, unmatched};
