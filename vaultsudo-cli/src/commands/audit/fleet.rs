//! `audit verify --keys`: many hosts' bundles at once, with one line for each host.

mod crew;
mod roster;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde::Serialize;
use vaultsudo_audit::VerifyingKey;
use vaultsudo_audit::anchor::MAX_CHECKPOINT_FILE;
use vaultsudo_audit::bundle::{Bundle, Flaw, MAX_BUNDLE, Manifest, Testimony};
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::text::printable;

use self::crew::Room;
use self::roster::Host;
use super::bundle;
use super::moment::Moment;
use crate::commands::{Format, anchor, output};

#[derive(Args)]
pub struct Fleet {
    /// Check many hosts: DIR has a HOST.pub for each, and each bundle is named HOST.bundle
    #[arg(long, value_name = "DIR", requires = "bundles", conflicts_with = "key")]
    pub keys: Option<PathBuf>,
    /// With --keys, fail a bundle that was exported before this: 2026-01-31, or 1d for a day ago
    #[arg(long, value_name = "TIME", requires = "keys", conflicts_with = "key")]
    made_since: Option<Moment>,
    /// With --keys, print JSON
    #[arg(long, requires = "keys", conflicts_with = "key")]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    host: &'a str,
    status: Status,
    bundle: Option<String>,
    cause: Option<String>,
    #[serde(flatten)]
    intact: Option<Intact>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Failed,
    Missing,
}

#[derive(Serialize)]
struct Intact {
    key: String,
    holds: String,
    records: u64,
    first: u64,
    last: u64,
    made: String,
    checkpoints: Option<Testimony>,
    warnings: Vec<String>,
}

/// What every host is held to.
struct Standard<'a> {
    hosts: &'a [Host],
    checkpoints: Option<&'a Path>,
    made_since: Option<Moment>,
}

pub fn verify(
    keys: &Path,
    bundles: &[PathBuf],
    checkpoints: Option<&Path>,
    Fleet { made_since, json, .. }: &Fleet,
) -> Result<()> {
    ensure!(
        checkpoints.is_none_or(Path::is_dir),
        "with --keys, --checkpoint takes a folder that has a HOST.checkpoints for each host"
    );
    let hosts = roster::call(keys, bundles)?;
    let standard = Standard { hosts: &hosts, checkpoints, made_since: *made_since };
    let mut reports = crew::map(&hosts, |host, room| standard.report(host, room));
    fail_twins(&mut reports);

    let width = hosts.iter().map(|host| host.name.chars().count()).max().unwrap_or_default();
    let text = |report: &&Report| format!("{}\n", printable(&report.line(width)));
    let printed = output::list(Format { json: *json }, reports.iter().map(Ok), text, "");
    let failed = reports.iter().filter(|report| report.status != Status::Ok).count();
    ensure!(failed == 0, "{failed} of {} hosts failed or are missing", reports.len());
    printed
}

impl Standard<'_> {
    fn report<'a>(&self, host: &'a Host, room: &Room) -> Report<'a> {
        let (status, cause, intact) = match self.check(host, room) {
            Ok(intact) => (Status::Ok, None, Some(intact)),
            Err(cause) => {
                let status = if host.bundles.is_empty() { Status::Missing } else { Status::Failed };
                (status, Some(format!("{cause:#}")), None)
            }
        };
        let bundle = host.bundles.first().map(|path| name(path));
        Report { host: &host.name, status, bundle, cause, intact }
    }

    fn check(&self, host: &Host, room: &Room) -> Result<Intact> {
        let path = match &host.bundles[..] {
            [] => bail!("there is no {}.bundle", host.name),
            [path] => path,
            [one, other, ..] => bail!("it was given twice: {} and {}", name(one), name(other)),
        };
        let key = host.key.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let cannot_read = || format!("cannot read {}", name(path));
        let size = path.metadata().with_context(cannot_read)?.len() as usize;
        ensure!(size <= MAX_BUNDLE, Flaw::TooLarge);
        let kept = self.checkpoints.map(|folder| folder.join(format!("{}.checkpoints", host.name)));
        let found = kept.as_ref().and_then(|kept| kept.metadata().ok());
        // A FIFO would hold up every host's answer.
        let is_file = found.as_ref().is_none_or(|found| found.is_file());
        ensure!(is_file, "{}.checkpoints is not a regular file", host.name);
        let kept_size = found.map_or(0, |found| found.len() as usize);
        // Checkpoints are held as text and then parsed.
        let _share = room.take(size + 3 * kept_size.min(MAX_CHECKPOINT_FILE));

        let bytes = Local.read(path, size).with_context(cannot_read)?;
        let bundle = Bundle::verify(&bytes, key).map_err(|flaw| self.explain(flaw))?;
        let Manifest { records, first, last, made, .. } = bundle.manifest.clone();
        if let Some(since) = self.made_since {
            let is_fresh = humantime::parse_rfc3339(&made).is_ok_and(|made| made >= since.0);
            ensure!(is_fresh, "it is stale: it was made at {made}");
        }
        let compare = |kept: PathBuf| anyhow::Ok(bundle.testimony(&anchor::witnesses(&kept)?)?);
        let checkpoints = kept.map(compare).transpose()?;
        let (holds, warnings) = (bundle::holds(&bundle.manifest), bundle::warnings(&bundle));
        Ok(Intact { key: bundle.key, holds, records, first, last, made, checkpoints, warnings })
    }

    fn explain(&self, flaw: Flaw) -> anyhow::Error {
        let has_signed = |key: &VerifyingKey| flaw == Flaw::OtherKey(hex::encode(key));
        match self.hosts.iter().find(|host| host.key.as_ref().is_ok_and(has_signed)) {
            Some(owner) => anyhow!("it was signed with the key of {}", owner.name),
            None => flaw.into(),
        }
    }
}

/// Hosts that share a key, as clones of one image do, could each answer with the other's bundle.
fn fail_twins(reports: &mut [Report]) {
    let mut by_key = HashMap::<String, Vec<usize>>::new();
    for (at, report) in reports.iter().enumerate() {
        if let Some(intact) = &report.intact {
            by_key.entry(intact.key.clone()).or_default().push(at);
        }
    }
    for twins in by_key.values().filter(|twins| twins.len() > 1) {
        for &at in twins {
            let twin = reports[twins[usize::from(at == twins[0])]].host;
            let cause = format!("the bundle of {twin} was signed with the same key");
            let report = &mut reports[at];
            (report.status, report.cause, report.intact) = (Status::Failed, Some(cause), None);
        }
    }
}

impl Report<'_> {
    fn line(&self, width: usize) -> String {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Failed => "FAILED",
            Status::Missing => "MISSING",
        };
        let detail = self.intact.as_ref().map(Intact::summary).or_else(|| self.cause.clone());
        format!("{status:7}  {:width$}  {}", self.host, detail.unwrap_or_default())
    }
}

impl Intact {
    fn summary(&self) -> String {
        let Self { holds, records, made, .. } = self;
        let mut parts = vec![format!("{holds} ({records}), made {made}")];
        parts.extend(self.checkpoints.as_ref().map(Testimony::to_string));
        parts.extend(self.warnings.first().map(|first| match self.warnings.len() {
            1 => format!("warning: {first}"),
            all => format!("{all} warnings, the first: {first}"),
        }));
        parts.join("; ")
    }
}

fn name(path: &Path) -> String {
    Bytes::from(path).to_string()
}
