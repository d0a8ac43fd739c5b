//! What the names of a connection's prepared statements and portals stand for.

use std::collections::HashMap;
use std::sync::Arc;

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Role};

use crate::sql::{Break, PREPARED_BYTES, TOO_MANY};

/// The server ignores the rest of a name.
pub const NAME_BYTES: usize = 63;
/// Of the gateway's own statement and portal.
pub const OWN: &[u8] = b"vaultsudo";
pub const STATEMENT: u8 = b'S';
pub const PORTAL: u8 = b'P';
const ENTRY_BYTES: usize = 256;

pub struct Prepared {
    pub class: Class,
    pub text: Vec<u8>,
    pub types: Vec<u8>,
    /// Only a portal has one.
    pub reference: Option<Reference>,
}

/// What a `PREPARE` or an `EXECUTE` has to do with a named statement.
pub enum Reference {
    Defines(Name, Arc<Prepared>),
    Runs(Name, Arc<Prepared>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(u8, Vec<u8>);

/// A name, and what it stood for before a message that may yet fail.
pub struct Undo(Name, Option<Arc<Prepared>>);

/// A name that is not here cannot be used, so forgetting one is always safe.
#[derive(Default)]
pub struct Names {
    all: HashMap<Name, Arc<Prepared>>,
    bytes: usize,
}

impl Name {
    /// Beyond ASCII, two encodings could spell one name.
    pub fn new(kind: u8, name: &[u8]) -> Result<Self, Break> {
        if name == OWN || !name.is_ascii() {
            return Err(Break::Malformed("a statement's name is reserved, or is not ASCII"));
        }
        Ok(Self(kind, name[..name.len().min(NAME_BYTES)].into()))
    }
}

impl Prepared {
    /// A portal counts in full, since it can outlive its statement.
    fn weigh(&self) -> usize {
        let referred = match &self.reference {
            Some(Reference::Defines(_, it) | Reference::Runs(_, it)) => it.weigh(),
            None => 0,
        };
        ENTRY_BYTES + self.text.len() + self.types.len() + referred
    }
}

impl Names {
    pub fn get(&self, name: &Name) -> Option<Arc<Prepared>> {
        self.all.get(name).cloned()
    }

    pub fn set(&mut self, name: Name, prepared: Option<Arc<Prepared>>) -> Result<Undo, Break> {
        let undo = self.swap(Undo(name, prepared));
        if self.bytes > PREPARED_BYTES { Err(TOO_MANY) } else { Ok(undo) }
    }

    pub fn swap(&mut self, Undo(name, new): Undo) -> Undo {
        self.bytes += new.as_ref().map_or(0, |it| it.weigh());
        let old = match new {
            Some(new) => self.all.insert(name.clone(), new),
            None => self.all.remove(&name),
        };
        self.bytes -= old.as_ref().map_or(0, |it| it.weigh());
        Undo(name, old)
    }

    pub fn end_transaction(&mut self) {
        self.forget(|name, _| name.0 == PORTAL);
    }

    /// SQL shares these names, and can drop one or give it another meaning.
    pub fn follow(&mut self, class: &Class, text: &[u8]) {
        let is_named = |name: &Name, kind| name.0 == kind && !name.1.is_empty();
        match &class.role {
            Role::Deallocate(None) => self.forget(|name, _| is_named(name, STATEMENT)),
            Role::Deallocate(Some(name)) => {
                self.swap(Undo(Name(STATEMENT, name.clone().into_bytes()), None));
            }
            Role::Cursor { .. } => {
                self.forget(|name, old| is_named(name, PORTAL) && !old.class.needs_guard());
            }
            _ if class.effect == Effect::Other => {
                let text = String::from_utf8_lossy(text).to_ascii_lowercase();
                let occurs =
                    |name: &Name| text.contains(&String::from_utf8_lossy(&name.1).to_lowercase());
                if text.contains("prepare") {
                    self.forget(|name, _| is_named(name, STATEMENT) && occurs(name));
                }
            }
            _ => {}
        }
    }

    fn forget(&mut self, is_gone: impl Fn(&Name, &Prepared) -> bool) {
        for (_, old) in self.all.extract_if(|name, old| is_gone(name, old)) {
            self.bytes -= old.weigh();
        }
    }
}
