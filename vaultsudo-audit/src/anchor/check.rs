//! Verifies the chain, and that it is the latest one: by the TPM's counter, and by checkpoints
//! that were kept elsewhere.

use std::fmt;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Checkpoint, Event};
use vaultsudo_common::text::printable;
use vaultsudo_common::tpm::{Counter, Tpm};

use super::tally::Tally;
use super::{Settings, Witness};
use crate::key::Stored;
use crate::verify::published_key;
use crate::{Error, Seen, Verified, disk, verify_with};

pub struct Checked {
    pub verified: Verified,
    /// The TPM and the counter that agree with the chain.
    pub anchor: Option<(Tpm, Counter)>,
    /// What else was found, in a sentence each.
    pub remarks: Vec<String>,
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.verified)?;
        self.remarks.iter().try_for_each(|remark| write!(f, "\n{remark}"))
    }
}

/// What one reading of the chain finds.
#[derive(Clone, Default)]
struct Trail {
    /// The latest checkpoint, and its record's number.
    last: Option<(u64, Checkpoint)>,
    rollback: Option<String>,
    recovery: Option<String>,
    /// How many of the witnesses have been passed, and the first that disagreed.
    witnessed: usize,
    dispute: Option<String>,
}

/// Without `use_tpm`, all but the comparison with the TPM's counter.
pub fn check(layout: &Layout, witnesses: &[Witness], use_tpm: bool) -> Result<Checked, Error> {
    let key = published_key(layout)?;
    let mut witnesses = Vec::from_iter(witnesses);
    witnesses.sort_by_key(|witness| witness.seq);
    let read = || {
        let see = |trail: &mut Trail, seen: &Seen| trail.see(seen, &witnesses);
        let (verified, trail) = verify_with(layout, &key, Trail::default(), see)?;
        trail.rollback.clone().map_or(Ok((verified, trail)), |how| Err(Error::RolledBack(how)))
    };
    let (verified, trail) = read()?;
    let mut remarks = Vec::from_iter(trail.recovery.clone());
    remarks.extend(trail.testimony(&verified, &witnesses)?);

    let mut anchor = None;
    remarks.push(match trail.last {
        _ if !use_tpm => {
            "the TPM was not asked, so an older copy of the chain would pass too".into()
        }
        None => unanchored(layout, &key)?,
        Some((seq, last)) => {
            let unchecked = |cause: String| Error::Unchecked { records: verified.records, cause };
            let tpm =
                Settings::load(layout)?.tpm.ok_or_else(|| unchecked("no TPM is in use".into()))?;
            let counter = Counter { tpm: last.tpm, index: last.index };
            let value = tpm.read(counter).map_err(|cause| unchecked(cause.to_string()))?;
            let value = value.ok_or(Error::CounterGone(last.index))?;
            // A daemon may have made a checkpoint since. Its record comes before its increment.
            if value > last.counter && read()?.1.last.is_none_or(|(_, last)| value > last.counter) {
                return Err(Error::RolledBack(format!(
                    "its last checkpoint, record {seq}, has number {}, and the TPM has counted to \
                     {value}",
                    last.counter
                )));
            }
            if value.saturating_add(1) < last.counter {
                return Err(unchecked(format!(
                    "the TPM's counter is at {value}, behind checkpoint {}, so the TPM's own state \
                     was put back",
                    last.counter
                )));
            }
            anchor = Some((tpm, counter));
            match value < last.counter {
                true => format!("the TPM's counter agrees, and has yet to count record {seq}"),
                false => {
                    format!("the TPM's counter agrees: nothing up to record {seq} was rolled back")
                }
            }
        }
    });
    Ok(Checked { verified, anchor, remarks })
}

fn unanchored(layout: &Layout, key: &VerifyingKey) -> Result<String, Error> {
    if let Some(Stored::Sealed(_)) = Stored::read(&disk::secret_key(layout))? {
        return Err(Error::NotYetAnchored);
    }
    if let Some(tpm) = Settings::load(layout)?.tpm
        && Tally::before_anchoring(layout, &tpm, key)?.1.rolled_back
    {
        return Err(Error::RolledBack("it has moved to the TPM since this copy was made".into()));
    }
    Ok("no TPM anchors it: its key is in a file, and an older copy of the chain would pass too"
        .into())
}

impl Trail {
    fn see(&mut self, seen: &Seen, witnesses: &[&Witness]) {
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
            self.recovery = Some(printable(&recovery.to_string()));
        }
        if let Some(Event::Checkpoint(checkpoint)) = seen.event("checkpoint") {
            self.rollback = self.rollback.take().or_else(|| self.gap(seq, &checkpoint));
            self.last = Some((seq, checkpoint));
        }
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

    fn testimony(&self, chain: &Verified, witnesses: &[&Witness]) -> Result<Option<String>, Error> {
        let Some(Witness { seq, time, .. }) = witnesses.last() else { return Ok(None) };
        let pruned = witnesses.iter().filter(|witness| witness.seq < chain.first).count();
        let dispute = if let Some(dispute) = &self.dispute {
            dispute.clone()
        } else if *seq > chain.records {
            format!(
                "it ends at record {}, and had {seq} records at {time}. It was rolled back, cut or \
                 replaced",
                chain.records
            )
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
