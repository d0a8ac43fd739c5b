//! `demo`: a scripted agent under the real programs, with a daemon and files of its own.

mod agent;
mod place;
mod scenes;
mod stage;
mod voice;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::text::command_line;

use self::stage::{Interrupted, Stage};
use crate::sys;

#[derive(clap::Args)]
pub struct Options {
    /// Play it through, without waiting for Enter
    #[arg(long, short)]
    yes: bool,
}

pub fn run(options: &Options) -> Result<()> {
    // As sudo's PATH may lack it.
    let program = std::env::current_exe().map_or("vaultsudo".into(), Bytes::from);
    ensure!(
        rustix::process::geteuid().is_root(),
        "the demo needs root. It starts a daemon of its own, which makes cgroups and loads eBPF \
         programs. It touches none of your files. Run:\n  sudo {} demo",
        command_line(&[program])
    );
    let waits = !options.yes && io::stdin().is_terminal() && io::stdout().is_terminal();
    // All is cleared away by the time this returns.
    let played = Stage::set(waits).and_then(scenes::play);
    if let Some(&Interrupted(signal)) = played.as_ref().err().and_then(|it| it.downcast_ref()) {
        let _ = writeln!(io::stderr(), "\nvaultsudo: the demo was stopped, and has left nothing.");
        sys::die_by(signal as i32);
    }
    played
}
