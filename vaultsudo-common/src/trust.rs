//! The certificate authority with which a session's gateway ends TLS. Only that session trusts it.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// The common name of every session's authority.
pub const AUTHORITY: &str = "VaultSudo session";
/// Where distributions keep their bundle of authorities. The first that exists is the system's.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// In [`Layout::trust`](crate::layout::Layout::trust), as a session sees it: all that the session
/// trusts, and just what it trusts besides the system's bundle.
pub const ALL: &str = "all.pem";
pub const ADDED: &str = "added.pem";
/// The most that [`Trust::roots`] may hold.
pub const ROOTS_BYTES: usize = 192 << 10;

/// Made by `vaultsudo-run`. All three are PEM, which root passes on and does not parse.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    pub key: String,
    pub certificate: String,
    /// The authorities that the caller's environment names, beyond the system's.
    pub roots: String,
}

impl std::fmt::Debug for Trust {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trust").finish_non_exhaustive()
    }
}

pub fn system_bundle_path() -> Option<&'static Path> {
    SYSTEM_BUNDLES.into_iter().map(Path::new).find(|path| path.is_file())
}

/// Empty on a machine that has none.
pub fn system_bundle() -> Vec<u8> {
    system_bundle_path().and_then(|path| std::fs::read(path).ok()).unwrap_or_default()
}
