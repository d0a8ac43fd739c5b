//! The system's bundle of certificate authorities, over which a session has its own mounted.

use pem::Pem;
use vaultsudo_common::trust::{AUTHORITY, system_bundle_path};

use super::Attempt;
use super::entry::Entry;
use crate::guards::seal;

impl Attempt<'_> {
    /// That mount hides nothing, and a package manager must be able to replace the file. But a
    /// version made from what a session sees would have the host trust that session's authority.
    pub(super) fn renews_bundle(&self, from: &Entry, to: &Entry) -> bool {
        let bundle = system_bundle_path().and_then(|path| path.canonicalize().ok());
        let is_clean = |path| {
            let blocks = seal::read(self.views, path).map(|new| pem::parse_many(new.0));
            let is_ours = |it: &Pem| String::from_utf8_lossy(it.contents()).contains(AUTHORITY);
            matches!(blocks, Ok(Ok(blocks)) if !blocks.iter().any(is_ours))
        };
        bundle.is_some() && bundle == to.path && from.path.as_deref().is_some_and(is_clean)
    }
}
