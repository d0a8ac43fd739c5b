//! A file that appears whole or not at all, replaces none, and that only its owner can read.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use vaultsudo_common::Bytes;

pub struct NewFile<'a> {
    path: &'a Path,
    draft: BufWriter<NamedTempFile>,
}

impl<'a> NewFile<'a> {
    pub fn begin(path: &'a Path) -> Result<Self> {
        let (name, is_free) = (Bytes::from(path), path.symlink_metadata().is_err());
        ensure!(is_free, "{name} exists. Remove it, or choose another name.");
        let draft = std::path::absolute(path)
            .and_then(|whole| NamedTempFile::new_in(whole.parent().unwrap_or(&whole)));
        Ok(Self { path, draft: BufWriter::new(blame(path, draft)?) })
    }

    pub fn write<T>(&mut self, step: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> Result<T> {
        blame(self.path, step(&mut self.draft))
    }

    pub fn keep(self) -> Result<()> {
        let draft = blame(self.path, self.draft.into_inner().map_err(Into::into))?;
        blame(self.path, draft.as_file().sync_all())?;
        blame(self.path, draft.persist_noclobber(self.path).map(drop).map_err(Into::into))
    }
}

fn blame<T>(path: &Path, result: io::Result<T>) -> Result<T> {
    result.with_context(|| format!("cannot write {}", Bytes::from(path)))
}
