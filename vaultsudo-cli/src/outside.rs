//! Starts the programs that run as the user, outside a session, while an agent is at work.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::process::Command;

/// In `/`, with no variable but the locale. Ours may lead into the workspace, as an empty entry
/// of `LD_LIBRARY_PATH` does.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    // With a slash, the name of a locale is a path.
    let is_locale = |(name, value): &(OsString, OsString)| {
        (name == "LANG" || name == "LANGUAGE" || name.as_bytes().starts_with(b"LC_"))
            && !value.as_bytes().contains(&b'/')
    };
    command.env_clear().envs(env::vars_os().filter(is_locale)).current_dir("/");
    command
}

/// A [`command`] that can also find the daemon and polkit, and prompt on the terminal.
pub fn approver(program: impl AsRef<Path>) -> Command {
    let mut command = command(program);
    for name in ["TERM", "DBUS_SYSTEM_BUS_ADDRESS"] {
        command.envs(env::var_os(name).map(|value| (name, value)));
    }
    let root = env::var_os("VAULTSUDO_ROOT").and_then(|root| path::absolute(root).ok());
    command.envs(root.map(|root| ("VAULTSUDO_ROOT", root)));
    command
}
