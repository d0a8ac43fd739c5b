//! Compares a bundle with checkpoints that left its host earlier. The host's root can sign any
//! bundle, so only a record's hash counts, and only as far back as the links are unbroken.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use vaultsudo_common::client::Selection;

use super::{Bundle, Manifest};
use crate::anchor::Witness;
use crate::{Error, Seen};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Testimony {
    /// The checkpoints whose record is in the bundle.
    pub agreed: usize,
    /// The records that those vouch for.
    pub vouched: u64,
    /// The checkpoints that are past the bundle's end, and newer than it says that it is.
    pub later: usize,
}

impl fmt::Display for Testimony {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} checkpoint(s) vouch for {} of the records", self.agreed, self.vouched)?;
        if self.later > 0 {
            write!(f, ", and {} are later than the bundle", self.later)?;
        }
        Ok(())
    }
}

impl Manifest {
    /// Whether it claims every record that the chain held.
    fn is_whole(&self) -> bool {
        let Selection { session, since, until } = &self.selection;
        self.uid.is_none() && session.is_none() && since.is_none() && until.is_none()
    }
}

impl Bundle<'_> {
    pub fn testimony(&self, witnesses: &[Witness]) -> Result<Testimony, Error> {
        let Manifest { first, last, head, made, records, .. } = &self.manifest;
        let mut witnesses = Vec::from_iter(witnesses);
        witnesses.sort_by_key(|witness| witness.seq);
        let (within, later) = witnesses.split_at(witnesses.partition_point(|it| it.seq <= *last));
        if let Some(witness) = later.iter().rfind(|witness| precedes(witness, made)) {
            return Err(Error::Disputed(witness.outruns(*last)));
        }
        if let Some(witness) = within.iter().find(|it| it.seq == *last && it.head != *head) {
            return Err(Error::Disputed(witness.rewritten()));
        }

        let mut testimony = Testimony { agreed: 0, vouched: 0, later: later.len() };
        // `run` counts the linked records since the last gap or checkpoint.
        let (mut ahead, mut previous, mut run) = (within.iter().peekable(), 0, 0);
        let mut start = None;
        for seen in self.lines().filter_map(|(_, line)| Seen::read(line).ok()) {
            start.get_or_insert(seen.seq);
            run = if seen.seq - 1 == previous { run + 1 } else { 1 };
            previous = seen.seq;
            while let Some(witness) = ahead.next_if(|witness| witness.seq <= seen.seq) {
                if witness.seq == seen.seq {
                    witness.dispute(&seen).map_or(Ok(()), |it| Err(Error::Disputed(it)))?;
                    testimony.agreed += 1;
                    testimony.vouched += std::mem::take(&mut run);
                }
            }
        }
        let is_unbroken = start == Some(*first) && last - first + 1 == *records;
        if self.manifest.is_whole() && !is_unbroken {
            let cause = format!("the bundle claims records {first} to {last}, and leaves some out");
            return Err(Error::Disputed(cause));
        } else if testimony.agreed == 0 {
            let cause =
                "no checkpoint names a record of the bundle, so there is nothing to compare";
            return Err(Error::Disputed(cause.into()));
        }
        Ok(testimony)
    }
}

/// A checkpoint's time is rounded down to the second. A time that cannot be read excuses nothing.
fn precedes(witness: &Witness, made: &str) -> bool {
    match (humantime::parse_rfc3339(&witness.time), humantime::parse_rfc3339(made)) {
        (Ok(time), Ok(made)) => time + Duration::from_secs(1) <= made,
        _ => true,
    }
}
