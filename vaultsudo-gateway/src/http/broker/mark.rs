//! The file by which the daemon says that a stored secret has not been removed or replaced.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{AtFlags, statat};

#[derive(Clone)]
pub struct Mark {
    pub folder: Arc<OwnedFd>,
    pub name: String,
}

impl Mark {
    pub fn stands(&self) -> bool {
        statat(&*self.folder, self.name.as_str(), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }
}
