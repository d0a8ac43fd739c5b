//! What one reading of the chain finds of its checkpoints, its witnesses and its beginning.

use std::time::{Duration, SystemTime};

use vaultsudo_common::record::{Checkpoint, Event, Recovery};

use super::Witness;
use crate::{Error, Seen, Verified};

#[derive(Clone, Default)]
pub struct Trail {
    /// The latest checkpoint, and its record's number.
    pub last: Option<(u64, Checkpoint)>,
    pub rollback: Option<String>,
    pub recovery: Option<Recovery>,
    /// The first checkpoint's number, unless a pruning follows it. The daemon prunes only a chain
    /// that is the latest, and keeps a checkpoint from before it did.
    pub opening: Option<u64>,
    /// Where the counter's last two values were first recorded, the later one last.
    marks: [Mark; 2],
    /// How many of the witnesses have been passed, and the first that disagreed.
    witnessed: usize,
    dispute: Option<String>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    seq: u64,
    /// When the record after it was written.
    followed: Option<SystemTime>,
}

impl Trail {
    pub fn see(&mut self, seen: &Seen, witnesses: &[&Witness]) {
        let seq = seen.seq;
        while let Some(witness) = witnesses.get(self.witnessed).filter(|it| it.seq <= seq) {
            self.witnessed += 1;
            if witness.seq == seq {
                self.dispute = self.dispute.take().or_else(|| witness.dispute(seen));
            }
        }
        if seq == 1
            && let Some(Event::Recovered(recovery)) = seen.event("recovered")
        {
            self.recovery = Some(recovery);
        }
        if self.marks[1].followed.is_none() {
            self.marks[1].followed = seen.time();
        }
        if self.opening.is_some() && seen.event("pruned").is_some() {
            self.opening = None;
        }
        if let Some(Event::Checkpoint(checkpoint)) = seen.event("checkpoint") {
            if self.last.is_none() {
                self.opening = Some(checkpoint.counter);
            }
            if self.last.as_ref().is_none_or(|(_, last)| last.counter != checkpoint.counter) {
                self.marks = [self.marks[1], Mark { seq, followed: None }];
            }
            self.rollback = self.rollback.take().or_else(|| self.gap(seq, &checkpoint));
            self.last = Some((seq, checkpoint));
        }
    }

    /// What the counter does not stand for yet. `is_counted` if it has reached the last checkpoint.
    pub fn window(&self, chain: &Verified, is_counted: bool) -> Option<String> {
        let Mark { seq, followed } = self.marks[usize::from(is_counted)];
        let age = Duration::from_secs(followed?.elapsed().unwrap_or_default().as_secs());
        Some(format!(
            "the counter does not cover the last {} of the records, of which the oldest is {} old",
            chain.records - seq.max(chain.first - 1),
            humantime::format_duration(age)
        ))
    }

    /// Checkpoints count up by one. A number repeats only if a crash kept the TPM from reaching it.
    fn gap(&self, seq: u64, next: &Checkpoint) -> Option<String> {
        match &self.last {
            Some((at, last))
                if (last.tpm, last.index) != (next.tpm, next.index)
                    || !matches!(next.counter.checked_sub(last.counter), Some(0 | 1)) =>
            {
                Some(format!(
                    "checkpoint {} in record {at} is followed by checkpoint {} in record {seq}",
                    last.counter, next.counter
                ))
            }
            _ => next.rolled_back.then(|| format!("the daemon found it so before record {seq}")),
        }
    }

    pub fn testimony(
        &self,
        chain: &Verified,
        witnesses: &[&Witness],
    ) -> Result<Option<String>, Error> {
        let Some(latest @ Witness { seq, time, .. }) = witnesses.last() else { return Ok(None) };
        let pruned = witnesses.iter().filter(|witness| witness.seq < chain.first).count();
        let dispute = if let Some(dispute) = &self.dispute {
            dispute.clone()
        } else if *seq > chain.records {
            latest.outruns(chain.records)
        } else if pruned == witnesses.len() {
            format!("record {seq} has been pruned, so there is nothing to compare. Use a later one")
        } else {
            let but = match pruned {
                0 => String::new(),
                _ => format!(" ({pruned} of the checkpoints are for pruned records)"),
            };
            return Ok(Some(format!("up to record {seq} it is as it was at {time}{but}")));
        };
        Err(Error::Disputed(dispute))
    }
}
