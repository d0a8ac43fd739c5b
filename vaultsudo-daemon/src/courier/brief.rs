//! Reads the files that the courier may not.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use rustix::fs::Mode;
use vaultsudo_common::Bytes;
use vaultsudo_common::courier::{Brief, Settings};
use vaultsudo_common::disk::{Look, optional};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::web;

use crate::sources::{only_root_leads_to, only_root_writes};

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
        let roots = settings.ca_file.as_deref().map(|path| roots(path, layout));
        let roots = roots.transpose()?.unwrap_or_default();
        let origin = web::Settings::load(layout).unwrap_or_default().origins().pop();
        Ok(Brief { settings, roots, origin: origin.expect("there is a local one") })
    };
    read().with_context(|| Bytes::from(&*path).to_string())
}

/// Whoever can add an authority can pose as the OpenID provider, and so approve.
fn roots(path: &Path, layout: &Layout) -> Result<String> {
    let what = || format!("ca_file {}", Bytes::from(path));
    if layout.is_system() {
        only_root_leads_to(path).with_context(what)?;
    }
    let pem = text(path, ROOTS_BYTES).with_context(what)?;
    ensure!(pem.contains("-----BEGIN CERTIFICATE-----"), "{} has no PEM certificate", what());
    Ok(pem)
}

fn text(path: &Path, most: usize) -> Result<String> {
    let look = Look::Read { most: most + 1 };
    let pinned = File::from(rustix::fs::open(path, look.flags(), Mode::empty())?);
    only_root_writes(&pinned.metadata()?)?;
    let bytes = look.at(pinned.into())?.0;
    ensure!(bytes.len() <= most, "it is over {} KiB", most >> 10);
    String::from_utf8(bytes).ok().context("it is not UTF-8")
}
