//! Reads the files that the courier may not.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::courier::{Brief, Settings};
use vaultsudo_common::disk::{Disk, Local, optional};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::web;

const SETTINGS_BYTES: usize = 64 << 10;
const ROOTS_BYTES: usize = 1 << 20;

pub fn read(layout: &Layout) -> Result<Brief> {
    let path = layout.courier_settings();
    let read = || {
        let Some(found) = optional(path.symlink_metadata())? else { return Ok(Brief::default()) };
        // Sessions are kept out of this folder, and not out of wherever a link leads.
        ensure!(found.is_file(), "it must be a regular file, and not a link");
        ensure!(
            found.uid() == 0 && found.mode() & 0o077 == 0,
            "it holds secrets, so only root may have it; use `chown root` and `chmod 600`"
        );
        let settings = Settings::parse(&text(&path, SETTINGS_BYTES)?).map_err(Error::msg)?;
        let roots = settings.ca_file.as_deref().map(roots).transpose()?.unwrap_or_default();
        let origin = web::Settings::load(layout).unwrap_or_default().origins().pop();
        Ok(Brief { settings, roots, origin: origin.expect("there is a local one") })
    };
    read().with_context(|| Bytes::from(&*path).to_string())
}

fn roots(path: &Path) -> Result<String> {
    let what = || format!("ca_file {}", Bytes::from(path));
    let pem = text(path, ROOTS_BYTES).with_context(what)?;
    ensure!(pem.contains("-----BEGIN CERTIFICATE-----"), "{} has no PEM certificate", what());
    Ok(pem)
}

fn text(path: &Path, most: usize) -> Result<String> {
    let bytes = Local.read(path, most + 1)?;
    ensure!(bytes.len() <= most, "it is over {} KiB", most >> 10);
    String::from_utf8(bytes).ok().context("it is not UTF-8")
}
