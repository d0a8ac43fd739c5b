//! The keeper of the signing key and of the TPM's counter. Every step that needs the TPM is taken
//! here, so that the chain's writer never waits for one.

use std::fs;
use std::time::Duration;

use ed25519_dalek::{SigningKey, VerifyingKey};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::{Checkpoint, Event};
use vaultsudo_common::tpm::Tpm;

use super::origin::Origin;
use super::tally::Tally;
use super::{Settings, recovery};
use crate::error::{During, Error};
use crate::head::Head;
use crate::key::{self, SealedKey, Stored};
use crate::lineage::Rotations;
use crate::{Chain, Record, disk};

/// A short piece of work on the chain, which returns the records that it wrote.
pub type Errand = Box<dyn FnOnce(&mut Chain) -> Result<Vec<Record>, Error> + Send>;

/// Whoever holds the [`Chain`].
pub trait Writer {
    /// Returns the number of the chain's last record, as the errand left it.
    fn run(&self, errand: Errand) -> Result<u64, Error>;
}

pub struct Custody {
    layout: Layout,
    settings: Settings,
    public: VerifyingKey,
    /// None while the key is in a plain file.
    sealed: Option<SealedKey>,
    /// The key of a rotation that failed, which may be in force all the same.
    unsettled: Option<SigningKey>,
    /// The last record that the TPM's counter stands for.
    covered: u64,
    rolled_back: bool,
}

impl Custody {
    /// Makes a key only where there is no trace of an earlier one, and settles a rotation that a
    /// crash cut short.
    pub fn open(layout: &Layout) -> Result<(Chain, Self), Error> {
        let settings = Settings::load(layout)?;
        let mut next = None;
        let chain = Chain::open_with(layout, |layout| {
            recovery::refuse_if_unfinished(layout)?;
            let keys = load_or_create(layout, &settings)?;
            next = keys.1.as_ref().map(SigningKey::verifying_key);
            Ok(keys)
        })?;
        let public = chain.key();
        let sealed = settle(layout, &public, next == Some(public))?;
        let layout = layout.clone();
        let (unsettled, covered, rolled_back) = (None, 0, false);
        Ok((chain, Self { layout, settings, public, sealed, unsettled, covered, rolled_back }))
    }

    /// Comes before any other record: tells of a recovery, and moves to a TPM that is new.
    pub fn begin(&mut self, writer: &impl Writer) -> Result<(), Error> {
        recovery::announce(&self.layout, writer)?;
        if self.sealed.is_none() && self.settings.tpm.is_some() {
            self.rotate(writer)?;
        }
        Ok(())
    }

    /// How long a record may wait for a checkpoint. None with no TPM.
    pub fn interval(&self) -> Option<Duration> {
        self.sealed.as_ref().map(|_| self.settings.interval)
    }

    /// How the key is kept, or what is wrong. None if it is in a plain file.
    pub fn describe(&self) -> Option<Result<String, String>> {
        let (tpm, key) = self.anchor()?;
        if self.rolled_back {
            return Some(Err(
                Error::RolledBack("the TPM has counted more checkpoints".into()).to_string()
            ));
        }
        let (pcrs, wanted) = (&key.sealed.pcrs, &self.settings.pcrs);
        if pcrs != wanted {
            return Some(Err(format!(
                "the key is sealed to PCRs {pcrs:?}, and tpm.toml asks for {wanted:?}. Run \
                 `vaultsudo audit rotate`."
            )));
        }
        let pcrs = if pcrs.is_empty() { String::new() } else { format!(" and PCRs {pcrs:?}") };
        let every = humantime::format_duration(self.settings.interval);
        let (tcti, index) = (&tpm.tcti, key.counter().index);
        Some(Ok(format!(
            "the key is sealed to {tcti}{pcrs}; counter {index:#010x} covers a record within {every}"
        )))
    }

    /// Records the counter's next value, and then raises it. Does nothing if there is no new
    /// record, or no TPM.
    pub fn checkpoint(&mut self, writer: &impl Writer) -> Result<(), Error> {
        let Some((tpm, key)) = self.anchor() else { return Ok(()) };
        if writer.run(Box::new(|_| Ok(Vec::new())))? == self.covered {
            return Ok(());
        }
        let (tpm, counter, pcrs) = (tpm.clone(), key.counter(), key.sealed.pcrs.clone());
        let index = counter.index;
        let value = tpm.read(counter).map_err(Error::NoCheckpoint)?;
        let mut value = value.ok_or(Error::CounterGone(index))?;
        // With no tally there is only the chain to go by, which `check` does.
        if let Some(Tally { counter: known, rolled_back, .. }) = Tally::load(&self.layout, index) {
            self.rolled_back |= rolled_back || value > known;
            // A crash came between the last record and its increment.
            if known == value + 1 {
                tpm.advance(counter, known).map_err(Error::NoCheckpoint)?;
                value = known;
            }
        }

        let (next, rolled_back) = (value + 1, self.rolled_back);
        let checkpoint = Checkpoint { tpm: counter.tpm, index, counter: next, pcrs, rolled_back };
        let covered = record(writer, Event::Checkpoint(checkpoint))?;
        Tally { index, counter: next, rolled_back }.store(&self.layout)?;
        tpm.advance(counter, next).map_err(Error::NoCheckpoint)?;
        self.covered = covered;
        Ok(())
    }

    /// Has the next checkpoint made even if there is no new record.
    pub fn insist(&mut self) {
        self.covered = 0;
    }

    /// Changes the key, and keeps the new one as `tpm.toml` now says. The new key is on the disk
    /// before the record that names it, and the old one goes only after.
    pub fn rotate(&mut self, writer: &impl Writer) -> Result<(), Error> {
        let layout = &self.layout;
        let settings = Settings::load(layout)?;
        let new = self.unsettled.clone().unwrap_or_else(key::generate);
        let stored = match (&settings.tpm, &self.sealed) {
            (None, None) => Stored::plain(&new),
            (None, Some(_)) => return Err(Error::CannotLeave),
            (Some(tpm), None) => {
                let first = Rotations::scan(layout)?.first_key(&self.public);
                anchor(layout, tpm, &settings.pcrs, &first, &new)?
            }
            (Some(tpm), Some(old)) => {
                if tpm.identity().map_err(Error::NoCheckpoint)? != old.sealed.tpm {
                    return Err(Error::CannotLeave);
                }
                Stored::seal(&new, tpm, old.counter().index, &settings.pcrs)?
            }
        };
        stored.write(&key::next(layout))?;

        let public = new.verifying_key();
        self.unsettled = Some(new.clone());
        writer.run(Box::new(move |chain| match chain.key() == public {
            true => Ok(Vec::new()),
            false => Ok(vec![chain.rotate(new)?]),
        }))?;
        self.sealed = settle(layout, &public, true)?;
        (self.settings, self.public, self.unsettled) = (settings, public, None);
        Ok(())
    }

    fn anchor(&self) -> Option<(&Tpm, &SealedKey)> {
        self.settings.tpm.as_ref().zip(self.sealed.as_ref())
    }
}

pub(super) fn record(writer: &impl Writer, event: Event) -> Result<u64, Error> {
    writer.run(Box::new(|chain| Ok(vec![chain.note(event)?])))
}

/// The current key, and the next if a rotation was under way. The caller holds the chain's lock.
fn load_or_create(
    layout: &Layout,
    settings: &Settings,
) -> Result<(SigningKey, Option<SigningKey>), Error> {
    let path = disk::secret_key(layout);
    let open = |path| Stored::read(path)?.map(|key| key.open(settings.tpm.as_ref())).transpose();
    let current = match open(&path)? {
        Some(key) => key,
        None if key::has_history(layout)? => return Err(Error::MissingKey(path)),
        None => create(layout, settings)?,
    };
    let next_path = key::next(layout);
    if let (Some(Stored::Sealed(_)), Some(Stored::Plain(_))) =
        (Stored::read(&path)?, Stored::read(&next_path)?)
    {
        let cause = "a sealed key never hands over to a plain one, so it was planted. Remove it.";
        return Err(Error::unusable(&next_path, cause));
    }
    let next = open(&next_path)?;
    let is_held = |public| next.iter().chain([&current]).any(|key| key.verifying_key() == public);
    if !key::public(layout)?.is_none_or(is_held) {
        return Err(Error::WrongKey { public: layout.public_key(), secret: path });
    }
    Ok((current, next))
}

fn create(layout: &Layout, settings: &Settings) -> Result<SigningKey, Error> {
    let key = key::generate();
    let stored = match &settings.tpm {
        Some(tpm) => anchor(layout, tpm, &settings.pcrs, &key.verifying_key(), &key)?,
        None => Stored::plain(&key),
    };
    // The note comes first, so that a key with no note is never the work of a crash.
    Head::EMPTY.store(layout, &key)?;
    stored.write(&disk::secret_key(layout))?;
    Ok(key)
}

/// Seals `key`, and makes the counter of the chain that `first` began.
fn anchor(
    layout: &Layout,
    tpm: &Tpm,
    pcrs: &[u8],
    first: &VerifyingKey,
    key: &SigningKey,
) -> Result<Stored, Error> {
    let counter = Origin::counter(tpm, first)?;
    let stored = Stored::seal(key, tpm, counter.index, pcrs)?;
    Origin::make(layout, tpm, counter, &key.verifying_key())?;
    Ok(stored)
}

/// Leaves only the key in force, which may be the next one.
fn settle(
    layout: &Layout,
    public: &VerifyingKey,
    is_next: bool,
) -> Result<Option<SealedKey>, Error> {
    let (path, next) = (disk::secret_key(layout), key::next(layout));
    if key::public(layout)? != Some(*public) {
        key::publish(layout, public)?;
    }
    let moved = if is_next { fs::rename(&next, &path) } else { fs::remove_file(&next) };
    if disk::if_present(moved).during("remove", &next)?.is_some() {
        disk::sync_name(&path).during("write", &path)?;
    }
    Ok(Stored::read(&path)?.ok_or(Error::MissingKey(path))?.into_sealed())
}
