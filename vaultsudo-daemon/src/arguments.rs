//! The command line. `vaultsudo manual` compiles this file too, so it uses nothing of the daemon.

use std::path::PathBuf;

/// The VaultSudo daemon: starts sessions, asks for approvals and keeps the audit chain.
#[derive(clap::Parser)]
#[command(name = "vaultsudod", version)]
pub struct Arguments {
    /// Keep policy, chain and sockets under DIR. Clients find it through VAULTSUDO_ROOT.
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Resolve paths for the daemon on standard input.
    #[arg(long, hide = true)]
    pub scout: bool,
}
