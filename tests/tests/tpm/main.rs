//! The signing key and the chain, anchored to a software TPM on the scratch machine's loopback.

#[macro_use]
extern crate vaultsudo_tests;

mod evidence;
mod forgery;
mod pruning;
mod recovery;
mod rig;
mod rollback;
mod rotation;
mod sealing;
mod secrets;
