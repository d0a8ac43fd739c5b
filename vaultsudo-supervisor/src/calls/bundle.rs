//! The system's bundle of certificate authorities, over which a session has its own mounted.

use vaultsudo_common::trust::system_bundle_path;

use super::Attempt;
use super::entry::Entry;
use crate::guards::seal;

impl Attempt<'_> {
    /// That mount hides nothing, and a package manager must be able to replace the file. But a
    /// version made from what the session sees would have the host trust the session's authority.
    pub(super) fn renews_bundle(&self, from: &Entry, to: &Entry) -> bool {
        let bundle = system_bundle_path().and_then(|path| path.canonicalize().ok());
        let is_clean = |path| {
            let ours = self.supervisor.authority.trim();
            seal::read(self.views, path)
                .is_ok_and(|new| !String::from_utf8_lossy(&new.0).contains(ours))
        };
        bundle.is_some() && bundle == to.path && from.path.as_deref().is_some_and(is_clean)
    }
}
