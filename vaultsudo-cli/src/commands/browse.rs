//! A session's `xdg-open`: asks for a page to be opened outside.

use std::fs;

use anyhow::{Result, anyhow, bail};
use vaultsudo_common::Bytes;
use vaultsudo_common::client::Command;
use vaultsudo_common::page::Page;
use vaultsudo_common::request::Process;
use vaultsudo_common::text::printable;

use crate::daemon::Call;

const ANCESTORS: usize = 8;

pub fn run() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [url] = &arguments[..] else { bail!("in a session, xdg-open takes one web address") };
    let url = url.to_string_lossy();
    let page = Page::try_from(url.to_string()).map_err(|cause| {
        anyhow!("cannot open {}: {cause}. Ask the user to open it.", printable(&url))
    })?;
    Call::new(&Command::Browse { page, processes: lineage() })?.done()
}

/// This process and its ancestors by name, up to the session's init.
pub fn lineage() -> Vec<Process> {
    let parent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        parent.trim().parse().ok().filter(|&parent| parent > 1)
    };
    let describe = |pid| {
        let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(Process { pid, argv: vec![Bytes::from(name.trim_ascii_end())] })
    };
    let pids = std::iter::successors(Some(std::process::id()), parent);
    pids.take(ANCESTORS).map_while(describe).collect()
}
