//! The two programs that people type: `vaultsudo` ([`commands`]) and `vaultsudo-run` ([`run`]).

pub mod commands;
mod daemon;
mod feed;
pub mod filter;
mod intent;
mod keyboard;
mod notice;
mod outside;
mod queue;
pub mod run;
mod signals;
mod sys;
mod tools;
