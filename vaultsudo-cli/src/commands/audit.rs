//! `audit log`. Whoever can read the chain needs no daemon, and trusts none.

use anyhow::Result;
use serde::Serialize;
use vaultsudo_audit::Record;
use vaultsudo_common::Digest;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Entry;

use super::Format;
use super::output;
use crate::daemon::Call;

/// A record as `audit log --json` lists it.
#[derive(Serialize)]
struct Listed {
    seq: u64,
    time: String,
    summary: String,
    #[serde(flatten)]
    entry: Entry,
    prev: Digest,
    hash: Digest,
    signature: Option<String>,
}

pub fn log(format: Format) -> Result<()> {
    list(format, records()?)
}

type Records = Box<dyn Iterator<Item = Result<Result<Record, vaultsudo_audit::Error>>>>;

/// All that this user may see.
pub fn records() -> Result<Records> {
    match vaultsudo_audit::read(&Layout::from_env()) {
        Err(error) if error.is_permission_denied() => {
            let lines = Call::new(&Command::AuditLog)?.list(|reply| match reply {
                Reply::Record(line) => Some(line),
                _ => None,
            });
            Ok(Box::new(lines.map(|line| line.map(|line| Record::parse(&line)))))
        }
        records => Ok(Box::new(records?.map(Ok))),
    }
}

/// The outer error ends the listing. A damaged line does not hide the records after it.
fn list(
    format: Format,
    records: impl Iterator<Item = Result<Result<Record, vaultsudo_audit::Error>>>,
) -> Result<()> {
    let mut first_fault = None;
    let readable = records.filter_map(|record| match record {
        Ok(Ok(record)) => Some(Ok(Listed::from(record))),
        Ok(Err(fault)) => {
            first_fault.get_or_insert(fault);
            None
        }
        Err(error) => Some(Err(error)),
    });
    let text =
        |record: &Listed| format!("{:>6}  {}  {}\n", record.seq, record.time, record.summary);
    output::list(format, readable, text, "There is no record to show.")?;
    first_fault.map_or(Ok(()), |fault| Err(fault.into()))
}

impl From<Record> for Listed {
    fn from(record: Record) -> Self {
        let summary = record.summary();
        let Record { seq, time, entry, prev, hash, signature, .. } = record;
        Self { seq, time, summary, entry, prev, hash, signature }
    }
}
