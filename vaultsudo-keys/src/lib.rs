//! The user's SSH and GPG keys, for a session that never holds them. docs/ssh.md is the manual.
//!
//! Outside the session, the [`holder`] filters the two agents' protocols and runs `ssh` for git.
//! Inside, each [`stand_in`] tells it what is about to happen. No protection rests on a stand-in.

#![forbid(unsafe_code)]

pub mod agent;
pub mod assuan;
pub mod command_line;
mod fields;
pub mod holder;
pub mod host_key;
pub mod known_hosts;
mod messages;
pub mod stand_in;
