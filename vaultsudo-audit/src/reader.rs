//! Reads records for showing them, with no check of signatures or order.

use vaultsudo_common::layout::Layout;

use crate::error::Error;
use crate::lines::{Lines, Position};
use crate::{Record, segments};

/// The records that the chain holds now, oldest first. A line that is not a record yields an
/// error, and reading goes on after it.
pub fn read(layout: &Layout) -> Result<Reader, Error> {
    if segments::list(layout)?.is_empty() {
        return Err(Error::Missing(layout.audit()));
    }
    Ok(Reader { layout: layout.clone(), lines: Some(Lines::open(layout, Position::START)?) })
}

pub struct Reader {
    layout: Layout,
    lines: Option<Lines>,
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.lines.as_mut()?.next() {
            Ok(Some(line)) if line.has_newline || !line.in_last_segment => {
                Some(Record::decode(line.bytes).map_err(|cause| {
                    let path = segments::path(&self.layout, line.start.segment);
                    let place = format!("line {} of {}", line.number, path.display());
                    Error::Unreadable { place, cause }
                }))
            }
            // A line with no newline is still being written.
            Ok(_) => None,
            Err(error) => {
                self.lines = None;
                Some(Err(error))
            }
        }
    }
}
