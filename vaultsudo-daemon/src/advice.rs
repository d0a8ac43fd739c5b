//! Errors that say what happened, why, and what to do next, in that order.

use anyhow::{Result, anyhow};

pub trait Advise<T> {
    fn advise(self, what: &str, remedy: &str) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> Advise<T> for Result<T, E> {
    fn advise(self, what: &str, remedy: &str) -> Result<T> {
        self.map_err(|cause| anyhow!("{what}: {:#}. {remedy}", cause.into()))
    }
}
