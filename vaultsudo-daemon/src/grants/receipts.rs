//! The hash of each rule file that the daemon wrote. Where policy must be signed, only those files
//! count, or whoever fills `policy.d` could allow things from `granted/` with no signature.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use vaultsudo_audit::disk;
use vaultsudo_common::Digest;
use vaultsudo_common::layout::Layout;

use crate::sources::Text;

fn folder(layout: &Layout) -> PathBuf {
    layout.state().join("granted-v1")
}

pub fn keep(layout: &Layout, id: &str, text: &str) -> Result<()> {
    disk::make_private_folder(&folder(layout))?;
    Ok(disk::replace(&folder(layout).join(id), &Digest::of(text.as_bytes()).0, 0o600)?)
}

/// So that a copy of an ended grant's file does not bring it back.
pub fn discard(layout: &Layout, id: &str) {
    let _ = fs::remove_file(folder(layout).join(id));
}

/// The same for those whose file went while no daemon ran.
pub fn sweep(layout: &Layout) {
    for receipt in fs::read_dir(folder(layout)).into_iter().flatten().flatten() {
        let file = layout.rule_file(&receipt.file_name().to_string_lossy());
        if file.try_exists().is_ok_and(|exists| !exists) {
            let _ = fs::remove_file(receipt.path());
        }
    }
}

pub fn check(layout: &Layout, id: &str, file: &Text) -> Result<()> {
    ensure!(
        fs::read(folder(layout).join(id)).is_ok_and(|hash| hash == Digest::of(&file.content.0).0),
        "policy must be signed here, and this is not a file as the daemon wrote it"
    );
    Ok(())
}
