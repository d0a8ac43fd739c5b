//! The two programs that people type: `vaultsudo` ([`commands`]) and `vaultsudo-run` ([`run`]).

pub mod commands;
mod daemon;
pub mod filter;
mod notice;
pub mod run;
mod sys;
