//! Verifies the chain, and that it is the latest one: by the TPM's counter, and by checkpoints
//! that were kept elsewhere.

use std::fmt;

use ed25519_dalek::VerifyingKey;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Recovery;
use vaultsudo_common::text::printable;
use vaultsudo_common::tpm::{Counter, Tpm};

use super::origin::Origin;
use super::trail::Trail;
use super::{Settings, Witness};
use crate::key::Stored;
use crate::seal::parse_key;
use crate::verify::published_key;
use crate::{Error, Seen, Verified, disk, verify_with};

const MOVED: &str = "it has moved to the TPM since this copy was made";

pub struct Checked {
    pub trusted: VerifyingKey,
    pub verified: Verified,
    /// The TPM and the counter that agree with the chain.
    pub anchor: Option<(Tpm, Counter)>,
    /// The first record, if the chain began by a recovery.
    pub recovery: Option<Recovery>,
    /// What else was found, in a sentence each.
    pub remarks: Vec<String>,
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.verified)?;
        self.remarks.iter().try_for_each(|remark| write!(f, "\n{remark}"))
    }
}

/// Trusts `key`, or else `audit.pub`. Without `use_tpm`, all but the comparison with the TPM.
pub fn check(
    layout: &Layout,
    key: Option<VerifyingKey>,
    witnesses: &[Witness],
    use_tpm: bool,
) -> Result<Checked, Error> {
    let key = key.map_or_else(|| published_key(layout), Ok)?;
    let mut witnesses = Vec::from_iter(witnesses);
    witnesses.sort_by_key(|witness| witness.seq);
    let read = || {
        let see = |trail: &mut Trail, seen: &Seen| trail.see(seen, &witnesses);
        let (verified, trail) = verify_with(layout, &key, Trail::default(), see)?;
        trail.rollback.clone().map_or(Ok((verified, trail)), |how| Err(Error::RolledBack(how)))
    };
    let (verified, trail) = read()?;
    let mut remarks = Vec::from_iter(trail.recovery.as_ref().map(|it| printable(&it.to_string())));
    remarks.extend(trail.testimony(&verified, &witnesses)?);

    let (mut anchor, mut window) = (None, None);
    remarks.push(match &trail.last {
        _ if !use_tpm => {
            "the TPM was not asked, so an older copy of the chain would pass too".into()
        }
        None => unanchored(layout, &verified.rotations.first_key(&key))?,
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
            let origin = Origin::load(layout, &tpm, last.index);
            let origin =
                origin.map_err(|cause| unchecked(format!("state/audit.origin: {cause}")))?;
            belongs(origin, last.index, (&verified, &trail))?;
            window = trail.window(&verified, value >= last.counter);
            anchor = Some((tpm, counter));
            match value < last.counter {
                true => format!("the TPM's counter agrees, and has yet to count record {seq}"),
                false => {
                    format!("the TPM's counter agrees: nothing up to record {seq} was rolled back")
                }
            }
        }
    });
    remarks.extend(window);
    Ok(Checked { trusted: key, verified, anchor, recovery: trail.recovery, remarks })
}

/// A chain can name any counter. Only what the TPM sealed says whose it is.
fn belongs(
    origin: Option<Origin>,
    index: u32,
    (verified, trail): (&Verified, &Trail),
) -> Result<(), Error> {
    let origin = origin.ok_or(Error::OtherChain("state/audit.origin is missing or damaged"))?;
    let key = parse_key(&origin.key).filter(|key| verified.holds_under(key));
    let key = key.ok_or(Error::OtherChain("it is signed with a key that the TPM did not seal"))?;
    let Some(start) = origin.counter else { return Err(Error::RolledBack(MOVED.into())) };
    if Origin::index(&verified.rotations.first_key(&key)) != index {
        return Err(Error::OtherChain("its first key has another counter"));
    }
    match trail.opening.filter(|first| first.checked_sub(start) != Some(1)) {
        Some(first) => Err(Error::RolledBack(format!(
            "the counter began at {start}, and its first checkpoint has number {first}"
        ))),
        None => Ok(()),
    }
}

fn unanchored(layout: &Layout, first_key: &VerifyingKey) -> Result<String, Error> {
    if let Some(Stored::Sealed(_)) = Stored::read(&disk::secret_key(layout))? {
        return Err(Error::NotYetAnchored);
    }
    if let Some(tpm) = Settings::load(layout)?.tpm
        && Origin::is_taken(layout, &tpm, Origin::counter(&tpm, first_key)?)?
    {
        return Err(Error::RolledBack(MOVED.into()));
    }
    Ok("no TPM anchors it: its key is in a file, and an older copy of the chain would pass too"
        .into())
}
