//! A session or a period of the chain, summed up as PDF or CSV. docs/reports.md is the manual.
//!
//! A [`Report`] is shown each record once, and keeps sums of a bounded size. They become one
//! document, which either format lays out.

#![forbid(unsafe_code)]

mod counts;
mod decision;
mod document;
mod pdf;
mod sheet;
mod sums;
mod tables;

use std::io::{self, Cursor, Read};
use std::str::FromStr;
use std::time::SystemTime;

use vaultsudo_audit::Record;
use vaultsudo_common::client::Selection;
use vaultsudo_common::text::printable;

pub use self::counts::Counts;
use self::decision::Decision;
use self::document::{Cell, Document, Notice, Table, Tone};
use self::sheet::Spool;
pub use self::sheet::csv_line;
use self::sums::Sums;

/// How many decisions a PDF lists. It is built in memory, and read by a person.
const LISTED: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Pdf,
    Csv,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a time must be in UTC, as in 2026-01-31T09:30:00Z")]
    Time,
    #[error("the period must begin before it ends")]
    Backwards,
    #[error("there is no record of session {0} that you may see")]
    NoSuchSession(String),
    #[error("cannot keep the list of decisions in /var/tmp or the temporary folder: {0}")]
    Spool(#[from] io::Error),
}

pub struct Report {
    /// Its times are spelled as the chain's are, and so sort as their bytes do.
    selection: Selection,
    reader: u32,
    has_met_session: bool,
    sums: Sums,
    list: List,
    /// Why some records could not be read.
    gap: Option<String>,
}

enum List {
    First(Table),
    All(Box<Spool>),
}

pub struct Written {
    pub content: Box<dyn Read + Send>,
    pub length: u64,
    pub decisions: u64,
    /// Why its figures cannot be relied on. The content says so too.
    pub flaw: Option<String>,
}

impl Report {
    /// `reader` is the uid whose view of the chain it will be shown.
    pub fn new(mut selection: Selection, format: Format, reader: u32) -> Result<Self, Error> {
        for time in [&mut selection.since, &mut selection.until].into_iter().flatten() {
            let parsed = humantime::parse_rfc3339(time).map_err(|_| Error::Time)?;
            *time = humantime::format_rfc3339_micros(parsed).to_string();
        }
        if selection.until.is_some() && selection.since >= selection.until {
            return Err(Error::Backwards);
        }
        let list = match format {
            Format::Pdf => List::First(decision::table()),
            Format::Csv => List::All(Box::new(Spool::new(&decision::table())?)),
        };
        let sums = Sums::default();
        Ok(Self { selection, reader, has_met_session: false, sums, list, gap: None })
    }

    /// Takes every record, oldest first: earlier ones name the sessions of a period.
    pub fn add(&mut self, record: &Record) -> Result<(), Error> {
        let Selection { session, since, until } = &self.selection;
        if session.is_some() && *session != record.entry.session {
            return Ok(());
        }
        self.has_met_session = true;
        let is_new = self.sums.follow(record);
        let is_outside = since.as_ref().is_some_and(|since| record.time < *since)
            || until.as_ref().is_some_and(|until| record.time >= *until);
        if is_outside || !is_new {
            return Ok(());
        }
        let decision = Decision::of(&record.entry.event);
        self.sums.add(record, decision.as_ref());
        let Some(decision) = decision else { return Ok(()) };
        match &mut self.list {
            List::First(table) if table.rows.len() < LISTED => {
                table.rows.push(decision.row(record, pdf::CELL_BYTES));
            }
            List::First(table) => {
                table.note.get_or_insert_with(|| {
                    let first = document::grouped(LISTED as u64);
                    format!("These are the first {first}. The CSV report lists them all.")
                });
            }
            List::All(spool) => spool.add(&decision.row(record, sheet::CELL_BYTES))?,
        }
        Ok(())
    }

    /// Some records could not be read.
    pub fn miss(&mut self, cause: String) {
        self.gap.get_or_insert(cause);
    }

    /// `chain` is what `vaultsudo audit verify` says. Ask after the last [`Self::add`], so that it
    /// covers every record here.
    pub fn finish(self, chain: Result<String, String>) -> Result<Written, Error> {
        if let (Some(id), false, None) = (&self.selection.session, self.has_met_session, &self.gap)
        {
            return Err(Error::NoSuchSession(printable(id)));
        }
        let notices = self.notices(chain);
        let flaw = notices.iter().find(|notice| notice.tone == Tone::Bad);
        let flaw = flaw.map(|it| format!("{}: {}", it.title, it.lines.join(" ")));
        let mut document = Document {
            title: self.title(),
            facts: self.facts(),
            notices,
            figures: tables::figures(&self.sums),
            outcomes: tables::outcomes(&self.sums),
            tables: tables::all(&self.sums),
        };
        let (content, length): (Box<dyn Read + Send>, _) = match self.list {
            List::First(decisions) => {
                document.tables.push(decisions);
                let bytes = pdf::write(&document);
                let length = bytes.len() as u64;
                (Box::new(Cursor::new(bytes)), length)
            }
            List::All(spool) => {
                let (head, (rest, length)) = (sheet::head(&document)?, spool.finish()?);
                let length = head.len() as u64 + length;
                (Box::new(Cursor::new(head).chain(rest)), length)
            }
        };
        Ok(Written { content, length, decisions: self.sums.decisions(), flaw })
    }

    fn title(&self) -> String {
        match &self.selection {
            Selection { session: Some(id), .. } => format!("Report on session {}", printable(id)),
            Selection { since: None, until: None, .. } => "Report on the whole chain".into(),
            _ => "Report on a period".into(),
        }
    }

    fn facts(&self) -> Vec<(&'static str, Cell)> {
        let Selection { session, since, until } = &self.selection;
        let whose = match self.reader {
            0 => "every user".into(),
            uid => format!("uid {uid}"),
        };
        let (first, last) = self.sums.times.clone().unzip();
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let facts = [
            ("Session", session.as_deref().map(Cell::text)),
            ("Since", since.clone().map(Cell::Time)),
            ("Until", until.clone().map(Cell::Time)),
            ("Sessions of", session.is_none().then_some(Cell::Text(whose))),
            ("Records", Some(Cell::Count(self.sums.records))),
            ("First record", first.map(Cell::Time)),
            ("Last record", last.map(Cell::Time)),
            ("Made", Some(Cell::Time(now))),
        ];
        facts.into_iter().filter_map(|(name, cell)| Some((name, cell?))).collect()
    }

    fn notices(&self, chain: Result<String, String>) -> Vec<Notice> {
        let notice = |name, tone, title, text: &str| {
            let lines = text.lines().map(|line| document::cut(line, pdf::CELL_BYTES));
            Notice { name, tone, title, lines: lines.collect() }
        };
        let mut all = vec![match chain {
            Ok(findings) => notice("verified", Tone::Good, "The chain verifies", &findings),
            Err(cause) => notice(
                "failed",
                Tone::Bad,
                "The chain does not verify, or could not be checked",
                &cause,
            ),
        }];
        let gap = self.gap.iter();
        all.extend(gap.map(|it| notice("unread", Tone::Bad, "Some records could not be read", it)));
        all.extend(self.sums.first_loss.map(|seq| {
            let text = format!("Record {seq} is the first to say so. The figures may be too low.");
            notice("lost", Tone::Wait, "Some events were never recorded", &text)
        }));
        all
    }
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Pdf => "pdf",
            Self::Csv => "csv",
        }
    }
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |format: &Self| text.eq_ignore_ascii_case(format.extension());
        [Self::Pdf, Self::Csv].into_iter().find(is_named).ok_or("the format must be pdf or csv")
    }
}
