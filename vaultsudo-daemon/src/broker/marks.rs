//! An empty file for each stored secret that sessions were given. A gateway looks for it before
//! each swap, so deleting it reaches every session at once, with no message that could be late.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};
use vaultsudo_common::layout::Layout;

use crate::{folders, id};

pub struct Marks {
    folder: PathBuf,
    uid: u32,
}

impl Marks {
    pub fn of(layout: &Layout, uid: u32) -> Self {
        Self { folder: layout.wardens(), uid }
    }

    /// Its end is random, so that adding the name again does not revive the old value.
    pub fn ensure(&self, name: &str) -> Result<String> {
        let ensure = || -> io::Result<_> {
            if let Some(mark) = self.find(name)? {
                return Ok(mark);
            }
            let mark = self.prefix(name) + &id::token();
            folders::create_private(&self.folder.join(&mark)).map(|_| mark)
        };
        ensure().with_context(|| format!("cannot make a file in {}", self.folder.display()))
    }

    pub fn withdraw(&self, name: &str) -> Result<()> {
        let remove = |mark: String| fs::remove_file(self.folder.join(mark));
        let removed = self.find(name).and_then(|mark| mark.map_or(Ok(()), remove));
        removed.with_context(|| format!("cannot take {name} from the running sessions"))
    }

    fn find(&self, name: &str) -> io::Result<Option<String>> {
        let prefix = self.prefix(name);
        for file in fs::read_dir(&self.folder)? {
            match file?.file_name().into_string() {
                Ok(mark) if mark.starts_with(&prefix) => return Ok(Some(mark)),
                _ => {}
            }
        }
        Ok(None)
    }

    fn prefix(&self, name: &str) -> String {
        format!("secret-{}-{name}-", self.uid)
    }
}
