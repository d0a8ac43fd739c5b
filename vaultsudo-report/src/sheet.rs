//! A report as CSV: tables one below the other, with each row's table named in its first cell.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::iter::{once, repeat};

use csv::{Terminator, Writer, WriterBuilder};

use crate::document::{Cell, Document, Table};

const VERSION: &str = "1";
/// Every row has this many cells, which strict readers insist on.
const WIDTH: usize = 13;
/// Excel's cells hold 32,767 characters, and [`defused`] may add half as many again.
pub const CELL_BYTES: usize = 20_000;

/// The rows of a table that may be too long for memory, in a file with no name.
pub struct Spool {
    name: String,
    sheet: Sheet<File>,
}

struct Sheet<W: Write>(Writer<W>);

/// `text` holds no control character. An apostrophe goes before whatever could begin a formula: at
/// the start, and after a semicolon, where a spreadsheet in many locales begins a new cell.
fn defused(text: &str) -> String {
    const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let defuse = |part: &str| match part.trim_start_matches([' ', '"']).starts_with(FORMULA) {
        true => format!("'{part}"),
        false => part.into(),
    };
    text.split(';').map(defuse).collect::<Vec<_>>().join(";")
}

/// One row by itself, of any width. No cell holds a control character.
pub fn csv_line<'a>(cells: impl IntoIterator<Item = &'a str>) -> io::Result<String> {
    let mut builder = WriterBuilder::new();
    // The writer quotes a cell that holds its comment mark, and many locales split at this one.
    builder.terminator(Terminator::CRLF).comment(Some(b';')).buffer_capacity(1 << 10);
    let mut sheet = Sheet(builder.from_writer(Vec::new()));
    sheet.0.write_record(cells.into_iter().map(defused))?;
    String::from_utf8(sheet.finish()?).map_err(io::Error::other)
}

/// All that comes before the spooled table.
pub fn head(document: &Document) -> io::Result<Vec<u8>> {
    let mut sheet = Sheet::new(Vec::new());
    sheet.row("report", ["name", "value"])?;
    sheet.row("report", ["version", VERSION])?;
    for (name, cell) in document.facts.iter().chain(&document.figures) {
        sheet.row("report", [key(name), cell.exact()])?;
    }
    sheet.heading("chain", ["Status", "Detail"])?;
    for notice in &document.notices {
        sheet.row("chain", [notice.name, &notice.lines.join(". ")])?;
    }
    sheet.heading("outcomes", ["Outcome", "Count"])?;
    for (word, _, count) in &document.outcomes {
        sheet.row("outcomes", [*word, &count.to_string()])?;
    }
    for table in &document.tables {
        let name = key(table.title);
        sheet.heading(&name, table.columns.iter().map(|column| column.0))?;
        table.rows.iter().try_for_each(|row| sheet.row(&name, row.iter().map(Cell::exact)))?;
    }
    sheet.finish()
}

fn key(title: &str) -> String {
    title.to_lowercase().replace(' ', "_")
}

impl<W: Write> Sheet<W> {
    fn new(out: W) -> Self {
        let mut builder = WriterBuilder::new();
        Self(builder.terminator(Terminator::CRLF).buffer_capacity(64 << 10).from_writer(out))
    }

    fn row(&mut self, table: &str, cells: impl IntoIterator<Item: AsRef<str>>) -> io::Result<()> {
        let cells = once(table.into()).chain(cells.into_iter().map(|it| defused(it.as_ref())));
        Ok(self.0.write_record(cells.chain(repeat(String::new())).take(WIDTH))?)
    }

    fn heading<'a>(
        &mut self,
        table: &str,
        titles: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<()> {
        self.row("", [""])?;
        self.row(table, titles.into_iter().map(key))
    }

    fn finish(self) -> io::Result<W> {
        self.0.into_inner().map_err(|failed| failed.into_error())
    }
}

impl Spool {
    pub fn new(table: &Table) -> io::Result<Self> {
        assert!(table.columns.len() < WIDTH, "a column would be cut off");
        // The temporary folder is often in memory.
        let file = tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile())?;
        let (name, mut sheet) = (key(table.title), Sheet::new(file));
        sheet.heading(&name, table.columns.iter().map(|column| column.0))?;
        Ok(Self { name, sheet })
    }

    pub fn add(&mut self, row: &[Cell]) -> io::Result<()> {
        self.sheet.row(&self.name, row.iter().map(Cell::exact))
    }

    /// The file, ready to be read, and its length.
    pub fn finish(self) -> io::Result<(File, u64)> {
        let mut file = self.sheet.finish()?;
        let length = file.stream_position()?;
        file.rewind()?;
        Ok((file, length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_stays_one_cell_of_text() {
        for (text, written) in [
            ("rm -r a", "rm -r a"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            (r#"a",=1"#, r#""a"",=1""#),
            (r#"a;"-1;b"#, r#""a;'""-1;b""#),
        ] {
            assert_eq!(csv_line([text, ""]).unwrap(), format!("{written},\r\n"));
        }
    }
}
