//! SQL's own `PREPARE` and `EXECUTE`, which share their names with the protocol's.

use std::sync::Arc;

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Indirect, Role};

use super::names::{Name, Prepared, Reference, STATEMENT};
use super::replies::Awaited;
use super::session::{Session, UNKNOWN};
use crate::sql::{Break, HIDDEN};

/// A statement's class, once the statement that it refers to is known.
pub type Resolved = (Class, Option<Reference>);

impl Session<'_, '_> {
    /// The inner error is a refusal.
    pub fn resolve(&self, class: &Class, text: &[u8]) -> Result<Result<Resolved, String>, Break> {
        Ok(match self.link.indirect(class, text) {
            None => Ok((class.clone(), None)),
            Some(Indirect::Hidden | Indirect::Immediate { .. }) => Err(HIDDEN.into()),
            // It runs nothing, as a `Parse` does not.
            Some(Indirect::Prepare { name, source }) => {
                let (class, text) = (self.link.classify(source.as_bytes()), source.into());
                let prepared = Prepared { class, text, types: vec![0; 2], reference: None };
                let name = Name::new(STATEMENT, name.as_bytes())?;
                let class = Class { effect: Effect::Read, role: Role::Plain };
                Ok((class, Some(Reference::Defines(name, prepared.into()))))
            }
            Some(Indirect::Execute { name, least }) => {
                let name = Name::new(STATEMENT, name.as_bytes())?;
                let Some(real) = self.names.get(&name) else { return Ok(Err(UNKNOWN.into())) };
                // A `Parse` can name any statement, such as a `COMMIT` or another `EXECUTE`.
                let is_plain = self.link.indirect(&real.class, &real.text).is_none();
                let class = match real.class.role {
                    Role::Query => {
                        Class { effect: real.class.effect.max(least), role: Role::Query }
                    }
                    Role::Plain if is_plain && real.class.effect > Effect::Rows => {
                        real.class.clone()
                    }
                    _ => return Ok(Err(HIDDEN.into())),
                };
                Ok((class, Some(Reference::Runs(name, real))))
            }
        })
    }

    /// Call as the statement is sent. Gives what to await from it, if that is special.
    pub fn follow(
        &mut self,
        class: &Class,
        text: &[u8],
        reference: Option<&Reference>,
    ) -> Result<Option<Awaited>, Break> {
        match reference {
            Some(Reference::Defines(name, new)) => {
                let undo = self.names.set(name.clone(), Some(new.clone()))?;
                return Ok(Some(Awaited::Definition(undo)));
            }
            Some(Reference::Runs(_, real)) => self.names.follow(class, &real.text),
            None => self.names.follow(class, text),
        }
        Ok(None)
    }

    /// The server looks the name up only when a portal runs, which may be long after its verdict.
    pub fn has_changed(&self, reference: Option<&Reference>) -> bool {
        let Some(Reference::Runs(name, judged)) = reference else { return false };
        !self.names.get(name).is_some_and(|now| Arc::ptr_eq(&now, judged))
    }
}
