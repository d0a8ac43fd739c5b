//! Deletes the oldest segments, on the strength of a signed record that says so.

use std::fs;
use std::time::SystemTime;

use serde::de::IgnoredAny;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Event;

use crate::error::{During, Error};
use crate::lineage::Rotations;
use crate::record::Body;
use crate::verify::published_key;
use crate::{Chain, Record, disk, segments, verify_with};

/// What may go. Working that out takes long, so it is done apart from the writer.
pub struct Pruning {
    /// The first record that must stay.
    keep: u64,
    rotations: Rotations,
}

impl Pruning {
    /// Fails unless the chain verifies, since pruning would delete the evidence.
    pub fn plan(layout: &Layout, before: SystemTime) -> Result<Self, Error> {
        let is_old = |body: &str| {
            let time = serde_json::from_str::<Body<IgnoredAny>>(body).ok()?.time;
            Some(humantime::parse_rfc3339(&time).ok()? < before)
        };
        // The clock may have been set back, so nothing after the first young record counts as old.
        let (verified, young) =
            verify_with(layout, &published_key(layout)?, None, |young, seen| {
                if young.is_none() && is_old(seen.sealed.body) != Some(true) {
                    *young = Some(seen.seq);
                }
            })?;
        Ok(Self { keep: young.unwrap_or(verified.records + 1), rotations: verified.rotations })
    }

    /// Deletes what a record from [`Chain::prune`] gave up.
    pub fn sweep(layout: &Layout, record: &Record) -> Result<(), Error> {
        let Event::Pruned { first, .. } = record.entry.event else { return Ok(()) };
        // Oldest first and each durably, so that a crash leaves no hole.
        for segment in segments::list(layout)?.into_iter().take_while(|it| *it < first) {
            let path = segments::path(layout, segment);
            let removed = disk::if_present(fs::remove_file(&path));
            removed.and_then(|_| disk::sync_name(&path)).during("delete", &path)?;
        }
        Ok(())
    }
}

impl Chain {
    /// Records that the segments with only old records may go. None if there is no such segment.
    pub fn prune(&mut self, pruning: &Pruning, by: u32) -> Result<Option<Record>, Error> {
        if pruning.keep > self.head().0 {
            self.begin_segment()?;
        }
        let mut old = segments::list(&self.layout)?;
        old.retain(|first| *first <= pruning.keep);
        let Some(first) = old.pop().filter(|_| !old.is_empty()) else { return Ok(None) };
        let rotations = pruning.rotations.lines_before(first);
        let record = self.note(Event::Pruned { first, by, rotations })?;
        self.settle_note()?;
        Ok(Some(record))
    }
}
