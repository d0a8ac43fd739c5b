//! Whether the gateway will judge what a command does, so that its command line need not ask too.
//! The question that is left shows the effect itself, and the approval binds that.

mod database;
mod push;
mod senders;

use std::path::{Path, PathBuf};

use vaultsudo_common::disk::{Disk, optional};
use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::{Policy, Reading};

pub use self::push::Pushing;

const SETTINGS_BYTES: usize = 1 << 20;

/// Where the session's own processes listen. A connection there does not come to the gateway.
#[derive(Default)]
pub struct Listeners {
    pub ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
}

struct Situation<'a, D> {
    policy: &'a Policy,
    reading: &'a Reading,
    env: &'a [Bytes],
    cwd: &'a Path,
    home: &'a Path,
    disk: &'a D,
    listeners: &'a dyn Fn() -> Listeners,
}

impl Listeners {
    /// With `None`, whether there is any.
    pub fn has_port(&self, port: Option<u16>) -> bool {
        port.map_or(!self.ports.is_empty(), |port| self.ports.contains(&port))
    }
}

/// For a database's client, a publisher or a code host's tool. False wherever there is doubt.
pub fn is_judged_on_the_wire(
    policy: &Policy,
    run: &Action,
    env: impl FnOnce() -> Option<Vec<Bytes>>,
    home: &Path,
    disk: &impl Disk,
    listeners: impl Fn() -> Listeners,
) -> bool {
    let (Action::Run { cwd, .. }, Some(reading)) = (run, &Reading::sole(run)) else { return false };
    let (Some(env), cwd, listeners) = (&env(), cwd.as_path(), &listeners) else { return false };
    let situation = Situation { policy, reading, env, cwd, home, disk, listeners };
    database::is_judged(&situation) || senders::is_judged(&situation)
}

impl<D: Disk> Situation<'_, D> {
    fn values(&self, flag: &'static str) -> Vec<&str> {
        self.reading.values(flag).collect()
    }

    /// Unless it is empty.
    fn variable(&self, name: &str) -> Option<String> {
        let mut all = self.env.iter();
        let value = all.find_map(|it| it.0.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        (!value.is_empty()).then(|| String::from_utf8_lossy(value).into())
    }

    /// Whether a line, in lower case, fits, or the file is too large to tell. What the session cannot
    /// read, its command cannot either.
    fn has_line(&self, file: &Path, fits: impl Fn(&str) -> bool) -> bool {
        optional(self.disk.read(file, SETTINGS_BYTES)).ok().flatten().is_some_and(|text| {
            text.len() >= SETTINGS_BYTES
                || String::from_utf8_lossy(&text).to_lowercase().lines().any(fits)
        })
    }
}
