//! What can go wrong, and what can be wrong with a chain.

use std::io;
use std::path::{Path, PathBuf};

use vaultsudo_common::text::printable;

use crate::MAX_LINE;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {step} {}: {cause}", path.display())]
    Io { step: &'static str, path: PathBuf, cause: io::Error },
    #[error("another process is writing the chain in {}. Stop that vaultsudod first.", .0.display())]
    Busy(PathBuf),
    #[error("{} does not exist: vaultsudod has not run here yet, or it was deleted.", .0.display())]
    Missing(PathBuf),
    #[error(
        "the signing key {} is missing, but it has been in use. Restore it, or begin a new chain \
         with `vaultsudo audit recover`.",
        .0.display()
    )]
    MissingKey(PathBuf),
    #[error("{} is not a key that this version can read. Restore it, or upgrade.", .0.display())]
    BadKey(PathBuf),
    #[error(
        "{} is not the public half of {}, so one of them was replaced. Restore it.",
        public.display(), secret.display()
    )]
    WrongKey { public: PathBuf, secret: PathBuf },
    #[error(
        "the chain in {} ends in a change of key that this daemon did not make, so it was forged or \
         pieced together. Restore it, or begin a new chain with `vaultsudo audit recover`.",
        .0.display()
    )]
    NotHandedOver(PathBuf),
    #[error(
        "the chain is not the one that the TPM's counter was made for: {0}. Restore it, or begin a \
         new chain with `vaultsudo audit recover`."
    )]
    OtherChain(&'static str),
    #[error("{} was written by a newer VaultSudo. Upgrade to use it.", .0.display())]
    Newer(PathBuf),
    #[error("a record of {0} bytes is over the limit of {MAX_LINE}, so nothing was recorded")]
    TooLong(usize),
    #[error(
        "{place} is not a record that this version can show: {cause}. Run `vaultsudo audit verify`."
    )]
    Unreadable { place: String, cause: String },
    #[error(
        "there is no record of session {0} that you may see. `vaultsudo audit log` lists them."
    )]
    NoSession(String),
    #[error("cannot export: {0}.")]
    Export(&'static str),
    /// `record` is the first that is not as it was written, and `line` is where that shows.
    #[error("record {record} {fault} ({}, line {line})", path.display())]
    Broken { record: u64, fault: Fault, path: PathBuf, line: u64 },
    #[error(
        "the head note {} is missing or not validly signed, so records may have been cut from the \
         end. The {records} before that are intact; compare them with the journal.",
        path.display()
    )]
    NoHead { path: PathBuf, records: u64 },
    #[error("cannot use {}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
    #[error("{0}")]
    NotRecorded(String),
    #[error(
        "the signing key is sealed to a TPM and will not unseal: {0}. Nothing is signed without \
         it. Put the TPM, its PCRs and tpm.toml back as they were, or begin a new chain with \
         `vaultsudo audit recover`."
    )]
    WillNotUnseal(String),
    #[error(
        "cannot anchor the chain: {0}. Fix that, or if the chain has never had a TPM, put \
         `tpm = \"off\"` in tpm.toml to do without."
    )]
    CannotAnchor(io::Error),
    #[error(
        "an anchored chain cannot leave its TPM, as that could hide a rollback. Put tpm.toml back, \
         or begin a new chain with `vaultsudo audit recover`."
    )]
    CannotLeave,
    #[error("{0}. Until it works again, a rollback of new records would go unnoticed.")]
    NoCheckpoint(io::Error),
    #[error(
        "the TPM's counter {0:#010x} was deleted, so a rollback cannot be ruled out. Begin a new \
         chain with `vaultsudo audit recover`."
    )]
    CounterGone(u32),
    #[error(
        "the chain was rolled back, or its tail was cut: {0}. Look for the lost records in the \
         journal, then begin a new chain with `vaultsudo audit recover`."
    )]
    RolledBack(String),
    #[error(
        "{records} records are intact, but a rollback cannot be ruled out: {cause}. Make the \
         chain's TPM available, or leave it out with --no-tpm."
    )]
    Unchecked { records: u64, cause: String },
    #[error(
        "the key is sealed but the chain holds no checkpoint, so a rollback cannot be ruled out. \
         Start the daemon, which makes one, and verify again."
    )]
    NotYetAnchored,
    #[error("the chain does not agree with the checkpoint: {0}.")]
    Disputed(String),
    #[error("a recovery was cut short. Run `vaultsudo audit recover` again to finish it.")]
    Recovering,
    #[error("give a reason of 1 to {0} bytes")]
    BadReason(usize),
}

/// Finishes the sentence "record 7 …".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("was changed: {0}")]
    Changed(&'static str),
    #[error("was signed with another key: {0} is not the trusted key, nor its successor")]
    OtherKey(String),
    #[error("was dropped: record {next} stands in its place")]
    Dropped { next: u64 },
    #[error("was repeated: it also stands in the place of record {also}")]
    Repeated { also: u64 },
    #[error("was moved to the place of record {to}: record {found} stands in its own")]
    Moved { to: u64, found: u64 },
    #[error("was dropped: the tail was cut, for the signed head note goes up to record {last}")]
    Cut { last: u64 },
    #[error(
        "was dropped: the chain was deleted, for the signed head note goes up to record {last}"
    )]
    Deleted { last: u64 },
    #[error(
        "follows a break: the daemon found no head note that fitted the chain, so records may have \
         been cut here"
    )]
    Break,
}

impl Error {
    pub(crate) fn unusable(path: &Path, cause: &str) -> Self {
        Self::Unusable { path: path.into(), cause: printable(cause) }
    }

    pub fn is_permission_denied(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied)
    }
}

/// Names the step and the path that an I/O error came from.
pub(crate) trait During<T> {
    fn during(self, step: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, step: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { step, path: path.into(), cause })
    }
}
