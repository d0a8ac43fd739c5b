//! `vaultsudo audit`. Whoever can read the chain needs no daemon to read it, and trusts none.

mod bundle;
mod filter;
mod fleet;
mod listing;
pub mod moment;
mod new_file;
mod report;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Subcommand;
use vaultsudo_audit::Record;
use vaultsudo_common::client::Command;
use vaultsudo_common::layout::Layout;

use self::filter::{Filter, Span};
use self::moment::Moment;
use super::anchor;
use super::output::print;
use crate::daemon::lines;

#[derive(Subcommand)]
pub enum Order {
    /// List the records, oldest first
    Log {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        form: listing::Form,
        /// Go on with new records as they are written
        #[arg(long, short, conflicts_with_all = ["json", "until"])]
        follow: bool,
    },
    /// Check the chain or bundles, and name the first thing that is wrong
    Verify {
        /// A file from `audit export` or, with --keys, files and folders of them. Checking them
        /// needs no daemon, TPM or root
        #[arg(value_name = "BUNDLE", conflicts_with = "no_tpm")]
        bundles: Vec<PathBuf>,
        /// The key that you trust: a copy of audit.pub, or its 64 digits. A bundle needs it
        #[arg(long, value_name = "FILE|HEX")]
        key: Option<PathBuf>,
        #[command(flatten)]
        evidence: anchor::Evidence,
        #[command(flatten)]
        fleet: fleet::Fleet,
    },
    /// Write the evidence for a session or a time range to one signed file
    Export {
        bundle: PathBuf,
        #[command(flatten)]
        span: Span,
    },
    /// Sum up a session or a time range, as PDF or CSV
    Report(report::Options),
    /// Delete the oldest segments, and record that
    Prune {
        /// Only segments whose every record is older: 2026-01-31, or 90d for that long ago
        #[arg(long, value_name = "TIME")]
        before: Moment,
    },
    #[command(flatten)]
    Anchor(anchor::Order),
}

pub fn obey(order: Order) -> Result<()> {
    match order {
        Order::Log { filter, form, follow } => listing::list(source(follow)?, filter, form, follow),
        Order::Verify { bundles, key, evidence, fleet } => {
            let kept = evidence.checkpoint.as_deref();
            match (&bundles[..], key, &fleet.keys) {
                (_, _, Some(keys)) => fleet::verify(keys, &bundles, kept, &fleet),
                ([], key, _) => {
                    anchor::verify(key.as_deref().map(bundle::read_key).transpose()?, evidence)
                }
                ([bundle], Some(key), _) if !bundle.is_dir() => bundle::verify(bundle, &key, kept),
                _ => bail!("give --key for one bundle, or --keys for several or for a folder"),
            }
        }
        Order::Export { bundle, span } => bundle::export(&bundle, span),
        Order::Report(options) => report::write(options),
        Order::Prune { before } => prune(before),
        Order::Anchor(order) => anchor::obey(order),
    }
}

/// The outer error ends a listing. The inner one stands for one damaged line.
type Records = Box<dyn Iterator<Item = Result<Result<Record, vaultsudo_audit::Error>>>>;

/// All that this user may see.
pub fn records() -> Result<Records> {
    source(false)
}

fn source(follow: bool) -> Result<Records> {
    if rustix::process::geteuid().is_root() {
        crate::daemon::catch_up();
    }
    match vaultsudo_audit::read(&Layout::from_env()) {
        Err(error) if error.is_permission_denied() => {
            let lines = lines(if follow { &Command::AuditFollow } else { &Command::AuditLog })?;
            Ok(Box::new(lines.map(|line| line.map(|line| Record::parse(&line)))))
        }
        reader if follow => Ok(Box::new(reader?.follow(|| true).map(Ok))),
        reader => Ok(Box::new(reader?.map(Ok))),
    }
}

fn prune(before: Moment) -> Result<()> {
    match lines(&Command::AuditPrune { before: before.to_string() })?.next().transpose()? {
        Some(line) => print(&listing::text(&Record::parse(&line)?)),
        None => print(&format!("Nothing was pruned: no segment ends before {before}.\n")),
    }
}
