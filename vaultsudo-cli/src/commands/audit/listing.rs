//! `audit log`: records as text, JSON, JSON Lines or CSV, each printed as it is read.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use vaultsudo_audit::Record;
use vaultsudo_common::Digest;
use vaultsudo_common::record::Entry;

use super::Records;
use super::filter::Filter;
use crate::commands::Format;
use crate::commands::output::{self, print};

/// The CSV columns between `time` and `summary`, and the journal's field that each repeats.
const COLUMNS: [(&str, &str); 8] = [
    ("session", "VAULTSUDO_SESSION"),
    ("uid", "VAULTSUDO_UID"),
    ("event", "VAULTSUDO_EVENT"),
    ("request", "VAULTSUDO_REQUEST"),
    ("outcome", "VAULTSUDO_OUTCOME"),
    ("rule", "VAULTSUDO_RULE"),
    ("action_hash", "VAULTSUDO_ACTION_HASH"),
    ("hash", "VAULTSUDO_HASH"),
];

#[derive(Args, Clone, Copy)]
#[group(multiple = false)]
pub struct Form {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
    /// Print one JSON object on each line
    #[arg(long)]
    jsonl: bool,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
}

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

/// A damaged line does not hide the records after it, but fails the listing in the end.
pub fn list(records: Records, filter: Filter, form: Form, is_endless: bool) -> Result<()> {
    let (mut is_wanted, mut fault) = (filter.compile()?, None);
    let mut records = records.filter_map(|record| match record {
        Ok(Ok(record)) => is_wanted(&record).then_some(Ok(record)),
        Ok(Err(found)) => {
            if is_endless {
                let _ = writeln!(io::stderr(), "vaultsudo: {found}");
            }
            fault.get_or_insert(found);
            None
        }
        Err(error) => Some(Err(error)),
    });
    if form.csv {
        print(&format!("seq,time,{},summary\r\n", COLUMNS.map(|(title, _)| title).join(",")))?;
        records.try_for_each(|record| print(&csv(&record?)?))?;
    } else if form.jsonl {
        records.try_for_each(|record| print(&(output::json(&Listed::from(record?))? + "\n")))?;
    } else {
        let records = records.map(|record| record.map(Listed::from));
        let text = |it: &Listed| row(it.seq, &it.time, &it.summary);
        output::list(Format { json: form.json }, records, text, "There is no record to show.")?;
    }
    fault.map_or(Ok(()), |fault| Err(fault.into()))
}

pub fn text(record: &Record) -> String {
    row(record.seq, &record.time, &record.summary())
}

fn row(seq: u64, time: &str, summary: &str) -> String {
    format!("{seq:>6}  {time}  {summary}\n")
}

fn csv(record: &Record) -> io::Result<String> {
    let fields: HashMap<_, _> = record.journal_fields().into_iter().collect();
    let cells = COLUMNS.map(|(_, field)| fields.get(field).map_or("", String::as_str));
    let (seq, summary) = (record.seq.to_string(), record.summary());
    vaultsudo_report::csv_line([&*seq, &*record.time].into_iter().chain(cells).chain([&*summary]))
}

impl From<Record> for Listed {
    fn from(record: Record) -> Self {
        let summary = record.summary();
        let Record { seq, time, entry, prev, hash, signature, .. } = record;
        Self { seq, time, summary, entry, prev, hash, signature }
    }
}
