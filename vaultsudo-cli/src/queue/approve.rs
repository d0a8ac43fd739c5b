//! Approves through a `vaultsudo approve` of its own, which may ask for a password.
//!
//! polkit's text agent serves a process. Were that `vaultsudo-run`, the daemon's own prompt for any
//! other request could reach the agent first, and take the password.

use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, SigmaskHow, Signal::SIGTTOU};
use rustix::process::{Pid, Signal, getpgrp, kill_process_group};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, tcgetattr, tcsetattr,
    tcsetpgrp,
};
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::Request;

use crate::{outside, sys};

/// Under this name, either program can `approve`.
pub const NAME: &str = "vaultsudo";

pub fn approve(request: &Request, reach: Reach, keyboard: BorrowedFd) -> Result<()> {
    // Not by a path, which an agent may have written to since we started.
    let mut command = outside::approver("/proc/self/exe");
    command.arg0(NAME).args(["approve", &request.id, "--hash", &request.hash.to_string()]);
    match reach {
        Reach::Once => &mut command,
        Reach::For(ms) => command.args(["--for", &format!("{ms}ms")]),
        Reach::Session => command.arg("--session"),
        Reach::Always => command.arg("--always"),
    };
    // In a group of its own, Ctrl-C at the prompt reaches neither us nor the agent.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    sys::unblock_signals_in(&mut command);

    let raw = tcgetattr(keyboard)?;
    let mut lines = raw.clone();
    lines.input_modes |= InputModes::ICRNL;
    lines.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
    lines.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
    // Nothing would continue it.
    lines.special_codes[SpecialCodeIndex::VSUSP] = libc::_POSIX_VDISABLE;

    let child = command.spawn().context("cannot start `vaultsudo approve`")?;
    let group = Pid::from_child(&child);
    // This lets us take the terminal back from the background.
    let mask = SigSet::from(SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // These fail only where there is no controlling terminal to prompt on, or it has ended.
    let _ = tcsetpgrp(keyboard, group);
    let _ = tcsetattr(keyboard, OptionalActions::Now, &lines);
    let _ = kill_process_group(group, Signal::CONT);
    // The text agent holds the pipe too, so this also waits until it has left the terminal.
    let output = child.wait_with_output();
    let _ = tcsetpgrp(keyboard, getpgrp());
    let restored = tcsetattr(keyboard, OptionalActions::Flush, &raw);
    mask.thread_set_mask()?;
    restored?;

    let output = output?;
    let said = String::from_utf8_lossy(&output.stderr);
    match (output.status.code(), said.lines().last()) {
        (Some(0), _) => Ok(()),
        (Some(_), Some(cause)) => bail!("{}", cause.trim_start_matches("vaultsudo: ")),
        _ => bail!("the password prompt was interrupted"),
    }
}
