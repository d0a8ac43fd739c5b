//! Connections that an approved SSH login is about to make, and that need no second question.

use std::sync::Mutex;
use std::time::Duration;

use vaultsudo_common::time::BootTime;

use crate::destination::Destination;

const LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Passes(Mutex<Vec<(Destination, BootTime)>>);

impl Passes {
    pub fn add(&self, to: Destination) {
        let mut passes = self.0.lock().unwrap();
        passes.retain(|(_, until)| !until.has_passed());
        passes.push((to, BootTime::after(LIFE)));
    }

    /// Uses one up, if there is one.
    pub fn take(&self, fits: impl Fn(&Destination) -> bool) -> bool {
        let mut passes = self.0.lock().unwrap();
        let found = passes.iter().position(|(to, until)| !until.has_passed() && fits(to));
        found.map(|at| passes.swap_remove(at)).is_some()
    }
}
