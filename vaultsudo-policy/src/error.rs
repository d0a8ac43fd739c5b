//! Why a policy was refused.

use std::fmt;

use vaultsudo_common::text::printable;

/// Displays as `FILE:LINE: cause`, on one line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    place: String,
    cause: String,
}

impl Error {
    pub(crate) fn new(place: String, cause: String) -> Self {
        Self { place, cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", printable(&self.place), printable(&self.cause))
    }
}

impl std::error::Error for Error {}
