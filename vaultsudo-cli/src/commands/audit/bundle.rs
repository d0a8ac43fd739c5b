//! `audit export`, and `audit verify` of what it wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use vaultsudo_audit::VerifyingKey;
use vaultsudo_audit::bundle::{
    Bundle, Flaw, Keeping, MAX_BUNDLE, Manifest, Testimony, trusted_key,
};
use vaultsudo_common::Bytes;
use vaultsudo_common::client::{Command, Selection};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::text::printable;

use super::filter::Span;
use super::listing;
use super::new_file::NewFile;
use crate::commands::anchor;
use crate::commands::output::print;
use crate::daemon::lines;

pub fn export(path: &Path, span: Span) -> Result<()> {
    let (name, mut file) = (Bytes::from(path), NewFile::begin(path)?);
    for line in lines(&Command::AuditExport(span.selection()?))? {
        let line = line?;
        file.write(|out| writeln!(out, "{line}"))?;
    }
    file.keep()?;
    let key = Bytes::from(Layout::from_env().public_key());
    print(&format!("Wrote {name}. To check it:\n  vaultsudo audit verify {name} --key {key}\n"))
}

/// From a file, or from the digits themselves.
pub fn read_key(key: &Path) -> Result<VerifyingKey> {
    match key.to_str().and_then(trusted_key) {
        Some(trusted) => Ok(trusted),
        None => trusted_key(&String::from_utf8_lossy(&read(key, 4096)?)).with_context(|| {
            format!("{} is not a public key. Give a copy of audit.pub.", Bytes::from(key))
        }),
    }
}

pub fn verify(path: &Path, key: &Path, checkpoints: Option<&Path>) -> Result<()> {
    let trusted = read_key(key)?;
    let fails = |flaw| anyhow!("{} does not verify: {flaw}.", Bytes::from(path));
    if path.metadata().is_ok_and(|file| file.len() > MAX_BUNDLE as u64) {
        return Err(fails(Flaw::TooLarge));
    }
    let bytes = read(path, MAX_BUNDLE + 1)?;
    let bundle = Bundle::verify(&bytes, &trusted).map_err(fails)?;
    let witnesses = checkpoints.map(anchor::witnesses).transpose()?;
    let testimony = witnesses.map(|witnesses| bundle.testimony(&witnesses)).transpose()?;
    for record in bundle.records() {
        let unknown = |why| format!("A newer VaultSudo is needed to show {why}\n");
        print(&record.map_or_else(unknown, |record| listing::text(&record)))?;
    }
    findings(&bundle, testimony)
        .iter()
        .try_for_each(|line| print(&format!("{}\n", printable(line))))
}

/// The selection that the bundle is complete for.
pub fn holds(Manifest { uid, selection, .. }: &Manifest) -> String {
    let Selection { session, since, until } = selection;
    let conditions = [
        uid.map(|uid| format!(" of uid {uid}")),
        session.as_ref().map(|id| format!(" in session {id}")),
        since.as_ref().map(|time| format!(" from {time} on")),
        until.as_ref().map(|time| format!(" before {time}")),
    ];
    format!("every record{}", String::from_iter(conditions.into_iter().flatten()))
}

fn findings(bundle: &Bundle, testimony: Option<Testimony>) -> Vec<String> {
    let Bundle { manifest, key, policies, .. } = bundle;
    let Manifest { made, by, first, last, head, records, .. } = manifest;
    let mut lines = vec![
        format!("the bundle is intact, and signed with key {key}"),
        format!("  holds     {}", holds(manifest)),
        format!("  records   {records}"),
        format!("  policies  {policies}"),
        format!("  made      {made}, for uid {by}"),
        format!("  chain     records {first} to {last}, ending in hash {head}"),
        match manifest.key_kept_in {
            Keeping::Tpm => {
                "  key       sealed to a TPM, whose counter agreed with the chain".into()
            }
            Keeping::File => "  key       in a file, with no TPM to rule out a rollback".into(),
        },
    ];
    lines.extend(testimony.map(|testimony| format!("  compared  {testimony}")));
    lines.extend(warnings(bundle).iter().map(|warning| format!("warning: {warning}")));
    lines
}

pub fn warnings(Bundle { manifest, losses, unmatched, .. }: &Bundle) -> Vec<String> {
    let Manifest { recovery, first, lost_policies, .. } = manifest;
    let began = |reason| format!("the chain began by a recovery: {reason}");
    let mut lines = Vec::from_iter(recovery.as_ref().map(began));
    if *first > 1 {
        lines.push(format!("the records before {first} had been pruned"));
    }
    lines.extend(lost_policies.iter().map(|it| format!("the daemon had no text for policy {it}")));
    lines.extend(losses.iter().map(|seq| {
        format!("record {seq} says that records could not be written, so some are missing")
    }));
    lines.extend(
        unmatched.iter().map(|seq| {
            format!("the question or approval behind record {seq} is not in the bundle")
        }),
    );
    lines
}

fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit as u64).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", Bytes::from(path)))?;
    Ok(bytes)
}
