//! The two programs that people type: `vaultsudo-run` ([`run`]) and `vaultsudo`.

mod daemon;
pub mod filter;
mod notice;
pub mod run;
mod sys;
