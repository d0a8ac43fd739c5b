//! Makes the daemon's folders and sockets, and keeps a second daemon out of them.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokio::net::UnixListener;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::{line, wire};

/// Proof that this is the only daemon of its layout. Dropping it removes the sockets.
pub struct Claim {
    pub layout: Layout,
    _lock: File,
}

impl Claim {
    pub fn stake(root: Option<&Path>) -> Result<Self> {
        let layout = match root {
            Some(root) => Layout::under(&make_shared(root)?),
            None => Layout::system(),
        };
        make_shared(&layout.policy())?;
        // The service sees it read-only, and its unit has made it.
        if !layout.private_settings().exists() {
            make_own(&layout.private_settings(), 0o700)?;
        }
        make_own(layout.run(), 0o755)?;
        make_own(&layout.private(), 0o700)?;

        let lock = File::open(layout.private())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another vaultsudod is already running in {}. Stop it, or give this one its own \
                 --root.",
                layout.run().display()
            ),
            result => result.context("cannot lock the daemon's folder")?,
        }
        let claim = Self { layout, _lock: lock };
        // A crash leaves them behind, and the public socket's presence must mean ready.
        claim.remove_sockets();

        let layout = &claim.layout;
        make_own(&layout.wardens(), 0o711)?;
        make_own(&layout.trust(), 0o755)?;
        make_own(&layout.undo(), 0o711)?;
        for folder in [
            layout.audit(),
            layout.state(),
            sessions(layout),
            layers(layout),
            ledgers(layout),
            grants(layout),
            trajectories(layout),
        ] {
            make_own(&folder, 0o700)?;
        }
        sweep(layout).context("cannot clear away what an earlier daemon left")?;
        Ok(claim)
    }

    pub fn remove_sockets(&self) {
        for socket in [self.layout.socket(), warden_socket(&self.layout)] {
            let _ = fs::remove_file(socket);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.remove_sockets();
    }
}

/// Removes the files of a launch that a crash cut short before it had a session to adopt, and
/// copies of rules and of scores that were never finished.
fn sweep(layout: &Layout) -> io::Result<()> {
    for dossier in fs::read_dir(sessions(layout))? {
        let dossier = dossier?;
        if dossier.metadata()?.len() == 0 {
            fs::remove_file(dossier.path())?;
        }
    }
    for copy in fs::read_dir(layers(layout))?.chain(fs::read_dir(trajectories(layout))?) {
        let copy = copy?;
        if !sessions(layout).join(copy.file_name()).with_extension("json").try_exists()? {
            fs::remove_file(copy.path())?;
        }
    }
    Ok(())
}

pub fn sessions(layout: &Layout) -> PathBuf {
    layout.private().join("sessions")
}

pub fn layers(layout: &Layout) -> PathBuf {
    layout.private().join("layers")
}

pub fn grants(layout: &Layout) -> PathBuf {
    layout.private().join("grants")
}

pub fn trajectories(layout: &Layout) -> PathBuf {
    layout.private().join("trajectories")
}

pub fn ledgers(layout: &Layout) -> PathBuf {
    layout.private().join("ledgers")
}

pub fn warden_socket(layout: &Layout) -> PathBuf {
    layout.wardens().join(line::SOCKET)
}

/// The socket gets its name last, so that whoever sees it can connect.
pub fn listen(path: &Path) -> Result<UnixListener> {
    let listen = || {
        let staged = path.with_extension("new");
        let _ = fs::remove_file(&staged);
        let listener = wire::at_socket(&staged, |path| UnixListener::bind(path))?;
        fs::set_permissions(&staged, Permissions::from_mode(0o666))?;
        fs::rename(&staged, path).map(|()| listener)
    };
    listen().with_context(|| format!("cannot listen on {}", path.display()))
}

/// Opens a file that only root may read, empty.
pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// A folder that may be the administrator's own, so an existing one keeps its mode.
fn make_shared(path: &Path) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o755).create(path);
    made.and_then(|()| path.canonicalize())
        .with_context(|| format!("cannot make the folder {}", path.display()))
}

/// An existing folder is kept, since wardens hold theirs open across restarts.
pub fn make_own(path: &Path, mode: u32) -> Result<()> {
    path.parent().map(make_shared).transpose()?;
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        result => result.with_context(|| format!("cannot make the folder {}", path.display()))?,
    }
    let found = fs::symlink_metadata(path)?;
    ensure!(
        found.is_dir() && found.uid() == 0,
        "{} is not a folder that root owns, so it cannot be trusted. Move it away.",
        path.display()
    );
    fs::set_permissions(path, Permissions::from_mode(mode))
        .with_context(|| format!("cannot set the mode of {}", path.display()))
}
