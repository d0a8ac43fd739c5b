//! `vaultsudo web`: its API as a script uses it, and its page in real Chromium.

mod api;
mod changes;
mod drafts;
mod editor;
mod guards;
mod page;
mod passkeys;
mod reports;
mod shared;
mod usage;
