//! The files that hold the chain. Each is named after its first record.

use std::fs;
use std::path::PathBuf;

use vaultsudo_common::layout::Layout;

use crate::disk::if_present;
use crate::error::{During, Error};

pub fn path(layout: &Layout, first: u64) -> PathBuf {
    layout.audit().join(format!("{first:020}.jsonl"))
}

/// The number of each segment's first record, in order. Other files are no part of the chain.
pub fn list(layout: &Layout) -> Result<Vec<u64>, Error> {
    let folder = layout.audit();
    let mut segments = Vec::new();
    for entry in if_present(fs::read_dir(&folder)).during("list", &folder)?.into_iter().flatten() {
        let found = entry.during("list", &folder)?.path();
        let first = found.file_stem().and_then(|stem| stem.to_str()?.parse::<i64>().ok());
        let first = first.filter(|first| *first > 0).map(i64::cast_unsigned);
        segments.extend(first.filter(|first| path(layout, *first) == found));
    }
    segments.sort_unstable();
    Ok(segments)
}

pub fn hold_records(layout: &Layout) -> Result<bool, Error> {
    let is_empty = |first| fs::metadata(path(layout, first)).is_ok_and(|file| file.len() == 0);
    Ok(!list(layout)?.into_iter().all(is_empty))
}
