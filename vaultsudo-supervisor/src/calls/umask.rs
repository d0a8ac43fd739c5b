//! A file is created with its caller's umask. Reading that from `/proc` costs more than the call
//! itself, so it is kept until any thread of the session changes one.

use std::collections::HashMap;
use std::sync::Arc;

use rustix::fs::Mode;
use rustix::io::{Errno, Result};

use crate::caller::Caller;

const KEPT: usize = 128;

#[derive(Default)]
pub struct Umasks {
    known: HashMap<u32, (Arc<Caller>, u32)>,
    /// Released `umask` calls that may not have run yet, with the value that each sets.
    changing: Vec<(Arc<Caller>, u32)>,
    own: Option<u32>,
}

impl Umasks {
    /// A thread that makes another call has finished its last.
    pub fn saw(&mut self, caller: &Caller) {
        self.changing.retain(|(thread, _)| thread.tid != caller.tid);
    }

    pub fn changing(&mut self, caller: &Arc<Caller>, mask: u32) -> Result<()> {
        if !caller.is_alive() {
            return Err(Errno::SRCH);
        }
        self.known.clear();
        self.changing.retain(|(thread, _)| thread.is_alive());
        self.changing.push((caller.clone(), mask));
        Ok(())
    }

    /// Makes the caller's umask the supervisor's. Applying it by hand would break default ACLs.
    pub fn adopt(&mut self, caller: &Arc<Caller>) -> Result<()> {
        let mask = self.of(caller)?;
        if self.own.replace(mask) != Some(mask) {
            rustix::process::umask(Mode::from_raw_mode(mask));
        }
        Ok(())
    }

    pub fn of(&mut self, caller: &Arc<Caller>) -> Result<u32> {
        match self.known.get(&caller.tid) {
            Some((thread, mask)) if Arc::ptr_eq(thread, caller) => Ok(*mask),
            _ => self.learn(caller),
        }
    }

    fn learn(&mut self, caller: &Arc<Caller>) -> Result<u32> {
        self.changing.retain(|(thread, mask)| read(thread).is_ok_and(|now| now != *mask));
        let mask = read(caller)?;
        if self.known.len() >= KEPT {
            self.known.clear();
        }
        if self.changing.is_empty() {
            self.known.insert(caller.tid, (caller.clone(), mask));
        }
        Ok(mask)
    }
}

fn read(thread: &Caller) -> Result<u32> {
    Ok(thread.status()?.number("Umask", 8)? as u32)
}
