//! The guest's view of this machine: virtiofsd, in a mount namespace where all is read-only.
//! The cloud kernels have no 9p, and an image of `/usr` takes minutes to make.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Child;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::Lent;
use crate::command::as_root;
use crate::setup;

/// QEMU brings it on Debian 12. It is a package of its own on Debian 13.
const SERVER: &str = "/usr/lib/qemu/virtiofsd";
const SOCKET: &str = "socket";
const LOG: &str = "log";

pub struct Share {
    server: Child,
    folder: TempDir,
}

pub fn install() -> Result<()> {
    if Path::new(SERVER).exists() { Ok(()) } else { setup::packages(&["virtiofsd"]) }
}

impl Share {
    /// Each folder is named by its index.
    pub fn serve(lent: &[Lent]) -> Result<Self> {
        // Whoever connects reads as root, so the socket is in a private folder.
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir()?;
        let mut server = as_root()?;
        server.args(["bwrap", "--die-with-parent", "--unshare-net", "--unshare-pid"]);
        server.args(["--proc", "/proc", "--ro-bind", "/usr", "/usr"]);
        server.args(["--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64"]);
        for (index, Lent { folder, .. }) in lent.iter().enumerate() {
            server.arg("--ro-bind").arg(folder).arg(format!("/share/{index}"));
        }
        server.args(["--remount-ro", "/", SERVER, "--fd=0"]);
        server.args(["-o", "source=/share,cache=always,sandbox=chroot"]);
        // sudo passes on no other descriptor.
        server.stdin(OwnedFd::from(UnixListener::bind(folder.path().join(SOCKET))?));
        server.stderr(File::create(folder.path().join(LOG))?);
        Ok(Self { server: server.spawn().context("cannot start bwrap")?, folder })
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(SOCKET)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default()
    }
}

impl Drop for Share {
    /// The server belongs to root. It ends when its client hangs up, so give it one if QEMU did not.
    fn drop(&mut self) {
        drop(UnixStream::connect(self.socket()));
        drop(self.server.wait());
    }
}
