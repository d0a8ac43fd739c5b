//! Deletes the oldest segments, on the strength of a signed record that says so.

use std::fs;
use std::time::SystemTime;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Event;

use crate::error::{During, Error};
use crate::lineage::Rotations;
use crate::{Chain, Record, disk, segments, verify_with};

/// What may go. Working that out takes long, so it is done apart from the writer.
pub struct Pruning {
    /// The first record that must stay.
    keep: u64,
    rotations: Rotations,
}

impl Pruning {
    /// Fails unless the chain verifies, since pruning would delete the evidence.
    pub fn plan(
        layout: &Layout,
        trusted: &VerifyingKey,
        before: SystemTime,
    ) -> Result<Self, Error> {
        // The clock may have been set back, so nothing after the first young record counts as old.
        let (verified, young) = verify_with(layout, trusted, None, |young, seen| {
            if young.is_none() && seen.time().is_none_or(|time| time >= before) {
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
    /// Makes sure that whatever is recorded from now on stays, and returns the first record that
    /// does. None if no segment has only old records.
    pub fn prepare_pruning(&mut self, pruning: &Pruning) -> Result<Option<u64>, Error> {
        if pruning.keep > self.head().0 {
            self.begin_segment()?;
        }
        let mut old = segments::list(&self.layout)?;
        old.retain(|first| *first <= pruning.keep);
        Ok(old.pop().filter(|_| !old.is_empty()))
    }

    /// Records that the segments with only old records may go. None if there is no such segment.
    pub fn prune(&mut self, pruning: &Pruning, by: u32) -> Result<Option<Record>, Error> {
        let Some(first) = self.prepare_pruning(pruning)? else { return Ok(None) };
        let rotations = pruning.rotations.lines_before(first);
        let record = self.note(Event::Pruned { first, by, rotations })?;
        self.settle_note()?;
        Ok(Some(record))
    }
}
