//! A trial of the programs. They load and attach even where `bpf` is not an active security module,
//! and then refuse nothing.
//!
//! The trial also leaves an anchor: a socket that was made in its cgroup, and so keeps the programs
//! attached there after the cgroup is removed. The kernel patches its own code when a hook gets its
//! first program or loses its last, and without the anchor a launch would wait for that.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use vaultsudo_common::kernel::lsm::{SessionKey, Terms, kind};
use vaultsudo_common::mounts;

use super::{Entry, Lsm};
use crate::sys;

const TRIAL: SessionKey = [0; 8];

impl Lsm {
    pub(super) fn prove(&mut self, cgroup: &Path, folder: &Path) -> io::Result<()> {
        let clear = |lsm: &mut Self| {
            lsm.forget(TRIAL);
            let _ = (fs::remove_dir(cgroup), fs::remove_dir_all(folder));
        };
        // A crash may have left them.
        clear(self);
        let result = self.try_deleting(cgroup, folder);
        clear(self);
        result
    }

    /// A stand-in for a supervisor deletes one file in a zone and one outside, whose ticket has lapsed.
    fn try_deleting(&mut self, cgroup: &Path, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder.join("zone"))?;
        let folder = folder.canonicalize()?;
        let (zone, outside) = (folder.join("zone/"), folder.join("outside"));
        let inside = zone.join("inside");
        [&inside, &outside].iter().try_for_each(|file| fs::write(file, ""))?;
        let mounts = mounts::read("/proc/self/mountinfo")?;
        let zone = Entry::beneath(kind::ZONE, &mounts, zone.as_os_str().as_bytes());
        for entry in zone.into_iter().chain(Entry::hosts(&mounts)) {
            self.insert(TRIAL, entry, Terms { until: u64::MAX, inode: 0 })?;
        }
        if let Some(ticket) = Entry::file(kind::DELETE, &mounts, &outside) {
            self.insert(TRIAL, ticket, Terms { until: 1, inode: 0 })?;
        }
        fs::create_dir(cgroup)?;
        self.attach(TRIAL, cgroup, true)?;

        // The socket stays in flight on this pair.
        let (anchor, sender) = UnixStream::pair()?;
        let procs = File::create(cgroup.join("cgroup.procs"))?;
        let last = sys::delete_from_cgroup(procs, sender, [&inside, &outside])?;
        match (inside.exists(), outside.exists(), last.raw_os_error()) {
            (false, true, Some(libc::EPERM)) => {
                self.anchor = Some(anchor.into());
                Ok(())
            }
            (_, false, _) => Err(io::Error::other(
                "they refused nothing. Add `bpf` to `lsm=` on the kernel's command line",
            )),
            _ => Err(io::Error::other(format!("a permitted delete failed: {last}"))),
        }
    }
}
