//! What VaultSudo's programs share: the action, the rule, and the messages between them.

pub mod action;
pub mod activity;
pub mod broker;
mod canonical;
pub mod client;
pub mod control;
mod describe;
pub mod disk;
pub mod grant;
pub mod http;
pub mod kernel;
pub mod keys;
pub mod layout;
pub mod lease;
pub mod line;
pub mod mounts;
pub mod page;
pub mod push;
pub mod record;
pub mod request;
pub mod rule;
pub mod secret;
pub mod sentinel;
pub mod session;
pub mod sql;
pub mod text;
pub mod time;
pub mod tpm;
pub mod trust;
pub mod warden;
pub mod why;
pub mod wire;

pub use action::{Action, Digest};
pub use canonical::canonical;
pub use rule::Verdict;
pub use text::Bytes;
