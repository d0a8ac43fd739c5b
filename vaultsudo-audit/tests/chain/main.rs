//! The chain through its public interface, on scratch folders.

mod bundles;
mod canonical;
mod crashes;
mod disks;
mod format;
mod journal;
mod keys;
mod rotation;
mod scratch;
mod search;
mod segments;
mod tampering;
mod writing;
