//! Keys typed at a frozen session. It cannot read them, and must not find them when it goes on.

use nix::sys::signal::Signal::{self, SIGINT, SIGQUIT, SIGTSTP};
use nix::sys::signal::kill;
use nix::unistd::Pid;

const KEYS: [(u8, Signal); 3] = [(b'c', SIGINT), (b'\\', SIGQUIT), (b'z', SIGTSTP)];

/// Sends this process the signal that a cooked terminal would have, for the monitor to act on.
pub fn heed(keys: &[u8]) {
    // The agent may have left the terminal writing keys in kitty's way, or xterm's.
    let is_pressed = |key: u8| {
        let spellings = [format!("\x1b[{key};5u"), format!("\x1b[27;5;{key}~")];
        keys.contains(&(key & 0x1f))
            || spellings.iter().any(|it| keys.windows(it.len()).any(|part| part == it.as_bytes()))
    };
    if let Some((_, signal)) =
        KEYS.into_iter().find(|(key, _)| !keys.is_empty() && is_pressed(*key))
    {
        let _ = kill(Pid::this(), signal);
    }
}
