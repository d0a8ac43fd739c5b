//! The part of `vaultsudo-common` that knows nothing of agents, which that crate passes on.
//! `vaultsudo-tpm` holds unsealed keys as root, and so links this alone.

mod digest;
pub mod random;
pub mod secret;
pub mod text;
pub mod tpm;
pub mod wire;

pub use digest::Digest;
