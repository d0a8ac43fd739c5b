//! Has an `execve` of `sudo` or of a credential tool start the program that asks for it instead.
//!
//! This is a convenience and no wall: the real program finds no rights in the session, and the
//! daemon believes nothing that the other one says.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use vaultsudo_common::disk::Local;
use vaultsudo_common::elevation::{DIVERTED, DOORS};
use vaultsudo_common::session::SCRATCH;
use vaultsudo_common::{Bytes, Verdict};
use vaultsudo_policy::elevation::{is_door, tool};

use super::Attempt;
use crate::call::Subject;

/// Whether or not it is installed. A `sudo` elsewhere is some project's stand-in.
const SUDO_PATHS: [&str; 4] =
    ["/usr/bin/sudo", "/bin/sudo", "/usr/local/bin/sudo", "/run/wrappers/bin/sudo"];

impl Attempt<'_> {
    /// `None` leaves the call as it was.
    pub(super) fn divert(&mut self, program: &Subject, argv: u64, envp: u64) -> Option<()> {
        let Subject::Named { at, .. } = program else { return None };
        let name = at.path.rsplit(|&byte| byte == b'/').next().filter(|name| is_door(name))?;
        let (path, argv) = (Bytes(at.path.clone()), self.command_line(argv).ok()?);
        // A nested sandbox has a /dev of its own.
        let is_plain = self.trap.number == libc::SYS_execve
            && argv.first()?.as_path().file_name()?.as_encoded_bytes() == name
            && !self.caller.in_own_user_namespace().ok()?;
        let is_sudo = SUDO_PATHS.iter().any(|sudo| sudo.as_bytes() == path.0);
        if !is_plain || !is_sudo && !self.wants_credential(program, &path, &argv, envp)? {
            return None;
        }

        // Of the same length, since after a `vfork` the parent still has this string.
        let slashes = path.0.len().checked_sub(DOORS.len() + name.len()).filter(|&n| n > 0)?;
        let door = [DOORS.as_bytes(), &vec![b'/'; slashes][..], name].concat();
        let memory = self.caller.entry("mem", OFlags::WRONLY).ok()?;
        if !is_sudo {
            let note = memfd_create([DIVERTED.as_bytes(), &path.0].concat(), MemfdFlags::CLOEXEC);
            self.supervisor.listener.inject(self.trap, note.ok()?.as_fd(), false).ok()?;
        }
        rustix::io::pwrite(memory, &door, self.trap.args[0]).ok().map(drop)
    }

    fn wants_credential(
        &mut self,
        program: &Subject,
        path: &Bytes,
        argv: &[Bytes],
        envp: u64,
    ) -> Option<bool> {
        let (session, (_, tool)) = (&self.supervisor.session, tool(path)?);
        let file = self.find(program).ok()?;
        let is_installed = |path: &Path| {
            path.is_absolute()
                && !SCRATCH.iter().chain([&DOORS]).any(|folder| path.starts_with(folder))
                && self.guards.policy.cursor(path).write(false).verdict != Verdict::Allow
        };
        Some(
            session.parent.is_none()
                && is_installed(path.as_path())
                && is_installed(&self.views.spelling(&file).ok()?)
                && tool.is_set_up(session.home.as_path(), &Local)
                && !tool.is_served_by(&self.command_line(envp).ok()?)
                && tool.read(argv).needs_credential(),
        )
    }
}
