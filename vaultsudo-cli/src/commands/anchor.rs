//! The `audit` commands for the signing key, the TPM and checkpoints. See docs/tpm.md.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use vaultsudo_audit::VerifyingKey;
use vaultsudo_audit::anchor::{self, Attestation, Witness};
use vaultsudo_common::Bytes;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::text::printable;
use vaultsudo_common::tpm::{Counter, Tpm};

use super::output::{self, print};
use super::quote::{self, Nonce};
use crate::daemon::{self, Call};

/// As many checkpoints as fit in one command to the daemon.
const MOST_IN_A_COMMAND: usize = 128;

#[derive(Subcommand)]
pub enum Order {
    /// Print a signed statement of where the chain ends, to keep off this machine
    Checkpoint,
    /// Print the TPM's quote over the chain's head and your nonce
    Attest {
        /// From 8 to 64 fresh random bytes, chosen by whoever will check the quote
        #[arg(long, value_name = "HEX")]
        nonce: Nonce,
    },
    /// Print the public key that signs this TPM's quotes
    TpmKey,
    /// Check what `attest` printed. Needs no daemon, TPM or root
    CheckQuote {
        file: PathBuf,
        #[arg(long, value_name = "HEX")]
        nonce: Nonce,
        /// What `tpm-key` printed
        #[arg(long, value_name = "FILE")]
        tpm_key: PathBuf,
    },
    /// Change the signing key, and seal the new one as tpm.toml says
    Rotate,
    /// Set the chain aside and begin another, after a lost key or a rollback
    Recover {
        /// For the new chain's first record
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
}

/// What `audit verify` compares the chain with.
#[derive(Args)]
pub struct Evidence {
    /// Also compare with checkpoints from the log, `checkpoint` or `attest`. With --keys, a folder
    /// that has a HOST.checkpoints for each host
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// Leave out the TPM's counter, as for a chain that was copied here
    #[arg(long)]
    no_tpm: bool,
}

pub fn obey(order: Order) -> Result<()> {
    match order {
        Order::Checkpoint => print(&format!("{}\n", checkpoint()?.line)),
        Order::Attest { nonce } => attest(&nonce),
        Order::TpmKey => {
            let (tpm, counter) = anchored(&[])?;
            print(&quote::pem(&tpm.quote_key(counter.tpm)?.0)?)
        }
        Order::CheckQuote { file, nonce, tpm_key } => {
            let Witness { seq, head, .. } = quote::check(&text(&file)?, &nonce, &text(&tpm_key)?)?;
            print(&format!("the TPM signed your nonce with record {seq}, whose hash is {head}\n"))
        }
        Order::Rotate => {
            Call::new(&Command::AuditRotate)?.done()?;
            let public = Bytes::from(Layout::from_env().public_key());
            print(&format!("The key is changed, and {public} holds the new one.\n"))
        }
        Order::Recover { reason } => {
            let folder = Bytes::from(anchor::recover(&Layout::from_env(), &reason)?);
            print(&format!(
                "The old chain is in {folder}\nStart the daemon to begin the new one, and give \
                 your auditors its audit.pub.\n"
            ))
        }
    }
}

pub fn verify(key: Option<VerifyingKey>, evidence: Evidence) -> Result<()> {
    let Evidence { checkpoint, no_tpm } = evidence;
    let witnesses = checkpoint.as_deref().map(witnesses).transpose()?.unwrap_or_default();
    let findings = findings(key, witnesses, !no_tpm)?;
    findings.lines().try_for_each(|line| print(&format!("{}\n", printable(line))))
}

/// What was verified, in a line each. The daemon checks for a user who cannot read the chain.
pub fn findings(
    key: Option<VerifyingKey>,
    witnesses: Vec<Witness>,
    use_tpm: bool,
) -> Result<String> {
    match anchor::check(&Layout::from_env(), key, &witnesses, use_tpm) {
        Err(error) if error.is_permission_denied() => {
            ensure!(
                witnesses.len() <= MOST_IN_A_COMMAND,
                "only root can compare over {MOST_IN_A_COMMAND} different checkpoints. Try sudo."
            );
            let checkpoints = witnesses.into_iter().map(|witness| witness.line).collect();
            let key = key.map(hex::encode);
            match Call::new(&Command::AuditVerify { key, checkpoints, use_tpm })?.reply()? {
                Reply::Verified(findings) => Ok(findings),
                _ => Err(daemon::mismatch()),
            }
        }
        checked => Ok(checked?.to_string()),
    }
}

fn checkpoint() -> Result<Witness> {
    match Call::new(&Command::AuditCheckpoint)?.reply()? {
        Reply::Checkpoint(line) => Witness::parse(&line).map_err(|_| daemon::mismatch()),
        _ => Err(daemon::mismatch()),
    }
}

fn attest(nonce: &Nonce) -> Result<()> {
    let witness = checkpoint()?;
    let (tpm, counter) = anchored(std::slice::from_ref(&witness))?;
    let quote = tpm.quote(counter.tpm, witness.challenge(&nonce.0))?;
    print(&(output::json(&Attestation { v: 1, checkpoint: witness.line, quote })? + "\n"))
}

/// The chain's TPM. It vouches for no chain that fails to verify.
fn anchored(witnesses: &[Witness]) -> Result<(Tpm, Counter)> {
    ensure!(rustix::process::geteuid().is_root(), "only root may use the TPM. Try it with sudo.");
    let checked = anchor::check(&Layout::from_env(), None, witnesses, true)?;
    checked.anchor.context("no TPM anchors this chain. `vaultsudo audit checkpoint` needs none.")
}

pub fn witnesses(path: &Path) -> Result<Vec<Witness>> {
    present(path, Witness::read_all(path)?)
}

fn text(path: &Path) -> Result<String> {
    present(path, anchor::read_text(path)?)
}

fn present<T>(path: &Path, content: Option<T>) -> Result<T> {
    content.with_context(|| format!("{} does not exist", Bytes::from(path)))
}
