//! Puts a reviewed text in its file's place, whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use vaultsudo_common::disk::{Local, optional};
use vaultsudo_common::saving::Saving;
use vaultsudo_common::{Bytes, Digest, durable};
use vaultsudo_policy::Source;
use vaultsudo_policy::shelf::{PROJECT_STAGE, Trust, route};

use crate::proposal::Proposal;
use crate::{Daemon, Document};

/// `seal` is from the [`crate::review`] that the person saw. Returns the file's new hash.
pub fn save(
    document: &Document,
    text: &[u8],
    seal: Digest,
    by_token: bool,
    daemon: &dyn Daemon,
) -> Result<Digest> {
    document.writable()?;
    unchanged(document)?;
    let proposal = Proposal::new(document, text).context("nothing was saved")?;
    ensure!(
        proposal.seal() == seal,
        "nothing was saved: this is not the change that was reviewed. Review it again."
    );
    let (file, previous, hash) =
        (document.path.as_path().into(), document.hash(), Digest::of(text));
    daemon.admit(Saving { file, previous, hash, effect: proposal.effect(), by_token })?;
    replace(document, text)?;
    if let Some((workspace, file)) = document.workspace().zip(proposal.after.file.as_ref())
        && proposal.after.is_trusted
    {
        trust(&document.desk.home, &workspace.into(), file)
            .context("the file is saved, and not trusted. Run `vaultsudo policy trust`")?;
    }
    Ok(hash)
}

/// Lets this version of the workspace's file loosen policy.
pub fn trust(home: &Path, workspace: &Bytes, file: &Source) -> io::Result<()> {
    put_private(&Trust::path(home, workspace), &Trust::text(workspace, file))
}

/// Replaces one of VaultSudo's own files in the user's folder, in one step.
pub(crate) fn put_private(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().expect("it is in the user's folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(text.as_bytes())?;
    Ok(staged.persist(path).map(drop)?)
}

fn unchanged(document: &Document) -> Result<()> {
    ensure!(
        document.read()? == document.bytes,
        "nothing was saved: {} has changed since it was opened",
        document.shown()
    );
    Ok(())
}

/// The new text is staged under a name that no session may write, so none can swap it or keep it
/// open. Making that name is also the lock against another save.
fn replace(document: &Document, text: &[u8]) -> Result<()> {
    let failed = || format!("cannot write {}", document.shown());
    let stage = stage(document).with_context(failed)?;
    let mut file = match File::options().write(true).create_new(true).mode(0o600).open(&stage) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
            "nothing was saved: another save is under way. If none is, remove {}.",
            Bytes::from(stage)
        ),
        file => file.with_context(failed)?,
    };
    let done = unchanged(document).and_then(|()| {
        // A file that is a symlink into a repository of dotfiles stays one.
        let real = match document.workspace() {
            Some(_) => document.path.clone(),
            None => route(&Local, &document.path).pop().expect("a route has an end"),
        };
        fill(&mut file, text, &real)
            .and_then(|()| fs::rename(&stage, &real))
            .with_context(failed)?;
        durable::sync_name(&real).context("it is saved, and may not be on disk")
    });
    // After the rename, the name may be another save's.
    let ours = file.metadata().map(|it| it.ino()).ok();
    if stage.symlink_metadata().is_ok_and(|it| Some(it.ino()) == ours) {
        let _ = fs::remove_file(&stage);
    }
    done
}

fn stage(document: &Document) -> io::Result<PathBuf> {
    if let Some(workspace) = document.workspace() {
        return Ok(workspace.join(PROJECT_STAGE));
    }
    let name = document.path.file_name().expect("it names a file");
    Ok(document.make_folder()?.join(format!(".{}.new", name.display())))
}

/// With the owner and the mode of the file that it replaces.
fn fill(file: &mut File, text: &[u8], real: &Path) -> io::Result<()> {
    let old = optional(real.symlink_metadata())?.filter(|old| old.is_file());
    if let Some(old) = &old {
        // Only root can give a file away, and a user's own is theirs already.
        let _ = fchown(&*file, Some(old.uid()), Some(old.gid()));
    }
    file.set_permissions(PermissionsExt::from_mode(old.map_or(0o644, |old| old.mode() & 0o777)))?;
    file.write_all(text)?;
    file.sync_all()
}
