//! The policy editor behind the page, its API and the terminal. docs/editor.md is the manual.
//!
//! A [`Desk`] opens a [`Document`]. [`review`] checks a new text for it and replays history under
//! that text, and [`save`] takes only what such a review was made of. All runs with the user's rights.

#![forbid(unsafe_code)]

mod desk;
mod document;
pub mod drafting;
mod effect;
pub mod handover;
mod history;
mod proposal;
pub mod replay;
mod review;
mod save;

pub use desk::{Desk, administrators, read_signed};
pub use document::{DEFAULT_NAME, Document};
pub use effect::Altered;
pub use history::workspaces;
pub use review::{Finding, Review, review};
pub use save::{save, trust};
use vaultsudo_audit::Record;
use vaultsudo_common::client::{Search, Searched};
use vaultsudo_common::saving::Saving;

/// The way to the daemon, which each program has its own of.
pub trait Daemon {
    fn search(&self, query: Search) -> anyhow::Result<(Vec<Record>, Searched)>;

    /// `Ok` means that the save may go ahead.
    fn admit(&self, saving: Saving) -> anyhow::Result<()>;
}
