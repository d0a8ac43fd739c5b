//! The demo's daemon, the person's commands, and waiting in a way that Ctrl-C can end.

use std::fs::{self, File};
use std::io::{self, BufRead};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal::{self, SIGCONT, SIGTSTP, SIGWINCH};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, WaitOptions, kill_process};
use serde::de::DeserializeOwned;
use vaultsudo_common::text::printable;

use super::place::Place;
use super::voice::Voice;
use crate::signals::Signals;
use crate::sys;

const PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(15);

pub struct Stage {
    daemon: Option<Running>,
    pub place: Place,
    pub voice: Voice,
    waits: bool,
    /// It began with a child, such as the `tee` in `> >(tee log)`, which may be waiting for its end.
    has_strangers: bool,
    signals: Signals,
}

/// A child that is told to end when this is dropped.
pub struct Running(pub Child);

#[derive(Debug)]
pub struct Interrupted(pub Signal);

impl Stage {
    pub fn set(waits: bool) -> Result<Self> {
        let signals = Signals::catch().context("cannot catch signals")?;
        let place = Place::enter()?;
        process::set_child_subreaper(Some(process::getpid()))?;
        let (voice, has_strangers) = (Voice::new(), has_children());
        let mut stage = Self { daemon: None, place, voice, waits, has_strangers, signals };
        let mut command = stage.place.command("vaultsudod");
        command.arg("--root").arg(&stage.place.root);
        let mut daemon = stage.start(command, "daemon.log", process::Signal::TERM)?;
        stage.wait_for("its daemon", || {
            ensure!(
                daemon.0.try_wait()?.is_none(),
                "the demo needs Linux 6.1 or later, with cgroup2 and eBPF, and its daemon did not \
                 start. It said:{}",
                stage.log("daemon.log")
            );
            Ok(stage.vaultsudo(&["sessions"]).ok())
        })?;
        stage.daemon = Some(daemon);
        Ok(stage)
    }

    /// Its errors go to `log`, and it gets `orphaned` if the demo is killed.
    pub fn start(
        &self,
        mut command: Command,
        log: &str,
        orphaned: process::Signal,
    ) -> Result<Running> {
        command.stderr(File::create(self.place.file(log))?);
        sys::unblock_signals_in(&mut command);
        sys::end_with_us(&mut command, orphaned);
        // Ctrl-C reaches only the demo, which ends the rest in order.
        let child = command.process_group(0).spawn();
        Ok(Running(child.with_context(|| format!("cannot start {:?}", command.get_program()))?))
    }

    /// Its last lines, each after a newline.
    pub fn log(&self, name: &str) -> String {
        let text = fs::read_to_string(self.place.file(name)).unwrap_or_default();
        let lines = Vec::from_iter(text.lines().map(|line| format!("\n  {}", printable(line))));
        lines[lines.len().saturating_sub(5)..].concat()
    }

    pub fn stop_daemon(&mut self) {
        self.daemon = None;
    }

    pub fn try_vaultsudo(&self, arguments: &[&str]) -> Result<Output> {
        let output = self.place.command("vaultsudo").args(arguments).process_group(0).output();
        output.context("cannot start vaultsudo")
    }

    /// What it printed. It must succeed.
    pub fn vaultsudo(&self, arguments: &[&str]) -> Result<String> {
        let Output { status, stdout, stderr } = self.try_vaultsudo(arguments)?;
        let cause = printable(String::from_utf8_lossy(&stderr).trim());
        ensure!(status.success(), "`vaultsudo {}` failed: {cause}", arguments.join(" "));
        Ok(String::from_utf8_lossy(&stdout).into())
    }

    pub fn list<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<Vec<T>> {
        Ok(serde_json::from_str(&self.vaultsudo(&[arguments, &["--json"]].concat())?)?)
    }

    pub fn wait_for<T>(
        &self,
        what: &str,
        mut probe: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut began = Instant::now();
        loop {
            if self.heed_signals()? {
                began = Instant::now();
            }
            if let Some(found) = probe()? {
                return Ok(found);
            }
            ensure!(began.elapsed() < PATIENCE, "the demo gave up waiting for {what}");
            thread::sleep(TICK);
        }
    }

    /// Lets the person read, if there is one. `what` finishes the sentence "Press Enter to …".
    pub fn pause(&self, what: &str) -> Result<()> {
        if !self.waits {
            return self.heed_signals().map(drop);
        }
        self.voice.prompt(&format!("Press Enter to {what}"))?;
        let stdin = io::stdin();
        loop {
            let mut fds =
                [PollFd::new(&stdin, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
            self.heed_signals()?;
            if !fds[0].revents().is_empty() {
                // One read, with no buffer that could hide the next line from `poll`.
                let mut typed = stdin.lock();
                let length = typed.fill_buf()?.len();
                typed.consume(length);
                return self.voice.erase_prompt(length > 0);
            }
        }
    }

    /// Says whether the demo has been stopped for a while, as by Ctrl-Z.
    fn heed_signals(&self) -> Result<bool> {
        let mut was_stopped = false;
        while let Some(signal) = self.signals.next() {
            match signal {
                SIGTSTP => self.signals.stop(SIGTSTP as i32, false)?,
                SIGCONT => was_stopped = true,
                SIGWINCH => {}
                other => bail!(Interrupted(other)),
            }
        }
        Ok(was_stopped)
    }
}

impl Drop for Stage {
    /// A session's keeper outlives the daemon by a moment, and is then the demo's child.
    fn drop(&mut self) {
        self.stop_daemon();
        let began = Instant::now();
        while !self.has_strangers && has_children() && began.elapsed() < PATIENCE {
            thread::sleep(TICK);
        }
    }
}

/// Also reaps one that has ended.
fn has_children() -> bool {
    process::wait(WaitOptions::NOHANG).is_ok()
}

impl Drop for Running {
    fn drop(&mut self) {
        let began = Instant::now();
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), process::Signal::TERM);
        }
        while let Ok(None) = self.0.try_wait() {
            if began.elapsed() > PATIENCE {
                let _ = self.0.kill();
            }
            thread::sleep(TICK);
        }
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the demo was stopped by {}", self.0)
    }
}
