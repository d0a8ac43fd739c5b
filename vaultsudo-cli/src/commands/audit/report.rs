//! `audit report`.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use vaultsudo_common::Bytes;
use vaultsudo_report::{Format, Report};

use super::filter::Span;
use super::new_file::NewFile;
use crate::commands::anchor;
use crate::commands::output::print;

#[derive(clap::Args)]
pub struct Options {
    /// Where to write it. The name ends in .pdf or .csv
    file: PathBuf,
    #[command(flatten)]
    span: Span,
}

/// A report on a broken chain is written too, and says so.
pub fn write(Options { file, span }: Options) -> Result<()> {
    let name = Bytes::from(file.as_path());
    let format = file.extension().and_then(|it| it.to_str()?.parse::<Format>().ok());
    let format = format.with_context(|| format!("{name} must end in .pdf or .csv"))?;
    // Only a trial, so that Ctrl-C during the long read leaves no draft behind.
    NewFile::begin(&file)?;
    let mut report = Report::new(span.selection()?, format, rustix::process::geteuid().as_raw())?;
    for (number, record) in super::records()?.enumerate() {
        match record {
            Ok(Ok(record)) => report.add(&record)?,
            Ok(Err(damage)) => report.miss(damage.to_string()),
            Err(refusal) if number == 0 => return Err(refusal),
            Err(error) => {
                report.miss(format!("{error:#}"));
                break;
            }
        }
    }
    let chain = anchor::findings(None, Vec::new(), true).map_err(|error| format!("{error:#}"));
    let mut written = report.finish(chain)?;
    let mut out = NewFile::begin(&file)?;
    out.write(|out| io::copy(&mut written.content, out))?;
    out.keep()?;
    if let Some(flaw) = written.flaw {
        bail!("wrote {name}, but do not rely on it. {flaw}");
    }
    print(&format!("Wrote {name}, on {} decision(s). The chain verifies.\n", written.decisions))
}
