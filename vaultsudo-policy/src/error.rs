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

    /// The line, if the error is on one of that file.
    pub fn line_in(&self, file: &str) -> Option<usize> {
        self.place.strip_prefix(file)?.strip_prefix(':')?.parse().ok()
    }

    /// Not yet safe to print.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", printable(&self.place), printable(&self.cause))
    }
}

impl std::error::Error for Error {}
