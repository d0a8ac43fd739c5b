//! The keyholder's line to the supervisor, for one connection.

use std::os::fd::OwnedFd;

use anyhow::{Context, Error, Result};
use vaultsudo_common::keys::{Plea, Purpose};
use vaultsudo_common::warden::Outcome;
use vaultsudo_common::{Action, Digest, wire};

use crate::messages::Answer;

pub struct Judge(OwnedFd);

/// Proof that an action was let through. Using a key consumes it.
#[must_use]
pub struct Permit<'a>(&'a Judge);

impl Judge {
    pub fn new(supervisor: OwnedFd) -> Self {
        Self(supervisor)
    }

    /// The error of a refusal says why, and what to do next.
    pub fn decide(
        &self,
        action: Action,
        detail: Option<String>,
        diff: Option<String>,
    ) -> Result<Permit<'_>> {
        self.plead(&Plea::Decide { action: action.into(), detail, diff }).map(|()| Permit(self))
    }

    pub fn use_key(
        &self,
        purpose: Purpose,
        content: Option<Digest>,
        detail: Option<String>,
    ) -> Result<Permit<'_>> {
        self.decide(Action::UseKey { purpose: purpose.into(), content }, detail, None)
    }

    /// Records a use that is never allowed.
    pub fn forbid(&self, purpose: Purpose, detail: Option<String>) -> Error {
        self.use_key(purpose, None, detail).err().unwrap_or_else(|| Error::msg("never allowed"))
    }

    pub fn tell(&self, error: &Error) {
        _ = self.plead(&Plea::Tell(format!("{error:#}")));
    }

    pub fn plead(&self, plea: &Plea) -> Result<()> {
        let answer = wire::send(&self.0, plea, &[]).and_then(|()| wire::receive(&self.0));
        let answer: Answer<()> = answer.context("the supervisor is not answering")?;
        answer.map_err(Error::msg)
    }
}

impl Permit<'_> {
    /// Has what came of it recorded.
    pub fn spend<T>(self, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = act();
        let outcome = match &result {
            Ok(_) => Outcome::Done,
            Err(error) => Outcome::Failed { error: format!("{error:#}") },
        };
        _ = self.0.plead(&Plea::Done(outcome));
        result
    }
}
