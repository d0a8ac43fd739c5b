//! A change as a unified diff that is safe on a terminal.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;
use vaultsudo_common::Bytes;
use vaultsudo_common::text::printable;

use crate::fact::Kind;
use crate::inode::Inode;
use crate::plan::{Change, Effect, Plan, Source};

const MAX_BYTES: u64 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(1);

impl Plan {
    /// None if the change has no content. Paths in the workspace are relative to it.
    pub fn patch(&self, change: &Change) -> Option<String> {
        if matches!(change.effect, Effect::Attributes | Effect::Moved) {
            return None;
        }
        let path = change.path.as_path();
        let old = match &change.old {
            Source::Nothing => Some(Vec::new()),
            Source::Blob(blob) if blob.is_sound(&self.shelf) => {
                blob.open(&self.shelf).ok().and_then(|file| read(&file))
            }
            Source::Target(target) => Some(target.clone()),
            Source::Blob(_) | Source::Unknown => None,
        };
        let new = if change.effect == Effect::Deleted { Some(Vec::new()) } else { present(path) };
        if old.is_some() && old == new {
            return None;
        }
        let workspace = self.record.about.workspace.as_ref();
        let name = workspace.and_then(|top| path.strip_prefix(top.as_path()).ok());
        let side = |side: &str, absent| match name {
            _ if change.effect == absent => "/dev/null".into(),
            Some(name) => format!("{side}/{}", Bytes::from(name)),
            None => change.path.to_string(),
        };
        let mut patch =
            format!("--- {}\n+++ {}\n", side("a", Effect::Added), side("b", Effect::Deleted));
        let text =
            |bytes: Option<Vec<u8>>| String::from_utf8(bytes?).ok().filter(|it| !it.contains('\0'));
        let Some((old, new)) = text(old).zip(text(new)) else {
            return Some(patch + "[not shown, as it is binary, over 4 MiB or unreadable]\n");
        };
        let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
        for line in diff.unified_diff().to_string().split_terminator('\n') {
            patch += &line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
            patch.push('\n');
        }
        Some(patch)
    }
}

fn present(path: &Path) -> Option<Vec<u8>> {
    let inode = Inode::at(path).ok()?;
    match inode.stat.kind {
        Kind::File => read(&inode.file),
        Kind::Symlink => inode.state().ok().map(|it| it.target),
        _ => Some(Vec::new()),
    }
}

fn read(file: &File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = file.take(MAX_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (length as u64 <= MAX_BYTES).then_some(bytes)
}
