//! The chain through its public interface, on scratch folders.

mod crashes;
mod disks;
mod format;
mod journal;
mod keys;
mod scratch;
mod tampering;
mod writing;
