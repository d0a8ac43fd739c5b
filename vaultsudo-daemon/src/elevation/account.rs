//! The user that an elevated command runs as.

use std::ffi::CString;

use anyhow::{Context, Result};
use nix::unistd::{User, getgrouplist};
use vaultsudo_common::Bytes;
use vaultsudo_common::session::Account;

#[derive(Clone)]
pub struct Person {
    pub name: String,
    pub account: Account,
    pub home: Bytes,
    pub shell: Bytes,
    /// The name of the user who asks.
    pub asker: String,
}

impl Person {
    /// `text` is a name, or `#` and a number that has one. This may wait for a directory service.
    pub fn find(text: &str, asker: u32) -> Result<Self> {
        let found = match text.strip_prefix('#') {
            Some(number) => {
                number.parse::<u32>().map_or(Ok(None), |uid| User::from_uid(uid.into()))
            }
            None => User::from_name(text),
        };
        let user = found.context("cannot look up users")?;
        let user = user.with_context(|| format!("unknown user {}", text.escape_debug()))?;
        let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
        let groups = groups.into_iter().map(u32::from).collect();
        Ok(Self {
            account: Account { uid: user.uid.into(), gid: user.gid.into(), groups },
            name: user.name,
            home: user.dir.into(),
            shell: user.shell.into(),
            asker: User::from_uid(asker.into())?.map_or(format!("#{asker}"), |user| user.name),
        })
    }
}
