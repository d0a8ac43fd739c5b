//! A person's terminal: a real login, with a logind session, in a tmux server of its own.

use std::sync::atomic::{AtomicU32, Ordering};

use vaultsudo_tests::wait_for;

use crate::container::Container;

/// Shows the exit status, and is the same inside a session.
const PROMPT: &str = r"export PS1='[$?]> ' PROMPT_COMMAND=; cd ~/shop 2>/dev/null; clear";
const HELPER_GIVES_UP: &str =
    "polkit-agent-helper-1: pam_authenticate failed: Authentication failure";

pub struct Terminal<'c> {
    container: &'c Container,
    socket: String,
}

impl<'c> Terminal<'c> {
    pub fn log_in(container: &'c Container, user: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let socket = format!("/run/terminal-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        container.sh(&format!(
            "systemd-run --quiet --service-type=forking --setenv=LANG=C.UTF-8 \
             tmux -S {socket} new-session -d -x 200 -y 100 'exec login -f {user}'"
        ));
        let terminal = Self { container, socket };
        terminal.shows(&format!("{user}@"));
        terminal.types(PROMPT);
        terminal.status();
        terminal
    }

    /// Logs in, and starts `vaultsudo-run bash`.
    pub fn in_session(container: &'c Container, user: &str) -> Self {
        let terminal = Self::log_in(container, user);
        terminal.start("PS1='inside [$?]> ' vaultsudo-run --timeout 10m bash --norc");
        terminal.status();
        terminal.shows("inside [0]>");
        terminal
    }

    /// Logs in, and stands in for the desktop: polkit's text agent answers for the one running
    /// `vaultsudo-run`.
    pub fn with_agent(container: &'c Container, user: &str) -> Self {
        Self::with_agent_for(container, user, "vaultsudo-run")
    }

    pub fn with_agent_for(container: &'c Container, user: &str, program: &str) -> Self {
        let terminal = Self::log_in(container, user);
        terminal.start(&format!(
            "pkttyagent --process $(pidof {program}) --notify-fd 3 3>&1 >/dev/tty \
             | {{ cat; echo agent is' 'ready; }}",
        ));
        terminal.shows("agent is ready");
        terminal
    }

    fn tmux(&self, words: &[&str]) -> String {
        self.container.run(&[&["tmux", "-S", &self.socket], words].concat())
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"]).trim_end().into()
    }

    pub fn types(&self, line: &str) {
        self.tmux(&["send-keys", "-l", "--", &format!("{line}\r")]);
    }

    /// Takes tmux's name for a key, such as `C-c`.
    pub fn presses(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    /// Types a command on a clean screen.
    pub fn start(&self, command: &str) {
        self.tmux(&["send-keys", "-R"]);
        self.types(command);
    }

    /// Waits for the shell's prompt, and returns the last command's exit status.
    #[track_caller]
    pub fn status(&self) -> i32 {
        wait_for("the shell's prompt", || {
            // polkit's helper outlives a dismissed prompt, and may complain after the shell's.
            let screen = self.screen().replace(HELPER_GIVES_UP, "");
            screen.trim_end().strip_suffix("]>")?.rsplit_once('[')?.1.parse().ok()
        })
    }

    #[track_caller]
    pub fn run(&self, command: &str) -> i32 {
        self.start(command);
        self.status()
    }

    /// Waits for `part`, and returns the screen.
    #[track_caller]
    pub fn shows(&self, part: &str) -> String {
        wait_for(&format!("{part:?} on the screen"), || {
            Some(self.screen()).filter(|screen| screen.contains(part))
        })
    }

    /// Waits until polkit's text agent asks for a password, and returns the screen. The agent
    /// discards what was typed before it turned echo off.
    #[track_caller]
    pub fn asks_for_a_password(&self) -> String {
        let device = self.tmux(&["display-message", "-p", "#{pane_tty}"]);
        let is_silent = format!("stty -a -F {} | grep -q -- ' -echo '", device.trim_end());
        wait_for("a password prompt", || {
            let screen = self.screen();
            (screen.ends_with("Password:") && self.container.holds(&is_silent)).then_some(screen)
        })
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.socket, self.screen());
        }
    }
}
