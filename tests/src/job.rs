//! Commands on the scratch machine, and what they print.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::Value;

use crate::machine::{BIN, Machine};
use crate::{SAM, User, assert_mentions, sys, tools, wait_for, wait_until};

/// Starts commands, and prints all that they said if the test fails.
pub(crate) struct Console {
    pub machine: Machine,
    transcript: RefCell<Vec<(String, [Capture; 2])>>,
}

/// A command that has not started yet.
#[must_use]
pub struct Plan<'a> {
    console: &'a Console,
    command: Command,
    user: User,
    terminal: bool,
    logged: bool,
}

/// A running command. Whatever is left of it ends with the [`Host`](crate::Host).
pub struct Job {
    child: Child,
    /// The pipe to its standard input, or the master of its terminal.
    input: Option<File>,
    output: [Capture; 2],
    readers: Vec<JoinHandle<()>>,
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    /// On a terminal, all that was drawn there.
    pub stdout: String,
    /// But for `exit_line`.
    pub stderr: String,
    /// What `vaultsudo-run` said last there about the files that changed, if anything.
    pub exit_line: String,
}

#[derive(Clone, Default)]
struct Capture(Arc<Mutex<Vec<u8>>>);

impl Console {
    pub fn new(lent: &[(PathBuf, &str)]) -> Self {
        Self { machine: Machine::enter(lent), transcript: RefCell::default() }
    }

    pub fn plan(&self, argv: &[&str]) -> Plan<'_> {
        let mut command = Command::new(argv[0]);
        command.args(&argv[1..]).env_clear().env("LANG", "C.UTF-8");
        command.env("PATH", format!("{BIN}:/usr/sbin:/usr/bin:/sbin:/bin:{}", tools::PATH));
        // What a launch adds to the home folder must not depend on the tools of this machine.
        command.env("VAULTSUDO_NO_LOGIN_FOLDERS", "1");
        Plan { console: self, command, user: SAM, terminal: false, logged: true }.user(SAM)
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (command, [stdout, stderr]) in self.transcript.take() {
                eprintln!("$ {command}\n{}{}", stdout.text(), stderr.text());
            }
        }
    }
}

impl Plan<'_> {
    /// Also moves to that user's workspace.
    pub fn user(mut self, user: User) -> Self {
        self.user = user;
        self.command.current_dir(user.workspace());
        self.env("HOME", user.home).env("USER", user.name)
    }

    pub fn cwd(mut self, folder: &str) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs on a new 80 by 24 pseudo-terminal in place of pipes.
    pub fn on_terminal(mut self) -> Self {
        self.terminal = true;
        self.env("TERM", "xterm")
    }

    /// Keeps a command that is polled out of the transcript.
    pub fn unlogged(mut self) -> Self {
        self.logged = false;
        self
    }

    pub fn start(mut self) -> Job {
        let (input, streams, sources) = if self.terminal { terminal() } else { pipes() };
        for stream in &streams {
            // Opening /dev/stderr checks the owner.
            fchown(stream, Some(self.user.uid), None).unwrap();
        }
        let [stdin, stdout, stderr] = streams;
        self.command.stdin(stdin).stdout(stdout).stderr(stderr);
        sys::log_in(&mut self.command, self.console.machine.login(), self.user.uid, self.terminal);

        let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = self.command.spawn().unwrap_or_else(|error| panic!("{line}: {error}"));
        let output = <[Capture; 2]>::default();
        let readers = output.iter().zip(sources).map(|(sink, from)| sink.fill(from)).collect();
        if self.logged {
            self.console.transcript.borrow_mut().push((line, output.clone()));
        }
        Job { child, input: Some(input.into()), output, readers }
    }
}

/// The test's end of the input, the command's three streams, and the test's ends of the output.
type Wiring = (OwnedFd, [OwnedFd; 3], Vec<OwnedFd>);

fn pipes() -> Wiring {
    let [input, output, errors] = [(); 3].map(|()| std::io::pipe().unwrap());
    let streams = [input.0.into(), output.1.into(), errors.1.into()];
    (input.1.into(), streams, vec![output.0.into(), errors.0.into()])
}

fn terminal() -> Wiring {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    resize(master.as_fd(), 80, 24);
    let streams = [(); 3].map(|()| ioctl_tiocgptpeer(&master, flags).unwrap());
    (master.try_clone().unwrap(), streams, vec![master])
}

fn resize(terminal: BorrowedFd, ws_col: u16, ws_row: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

impl Job {
    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Writes to its standard input, or types on its terminal.
    #[track_caller]
    pub fn send(&self, text: &str) {
        let sent = self.input.as_ref().unwrap().write_all(text.as_bytes());
        assert!(sent.is_ok(), "the command no longer reads: {}", self.printed());
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// The master of its terminal.
    pub fn terminal(&self) -> BorrowedFd<'_> {
        self.input.as_ref().unwrap().as_fd()
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        resize(self.terminal(), columns, rows);
    }

    /// Its standard output so far, then its standard error so far.
    pub fn printed(&self) -> String {
        self.output[0].text() + &self.output[1].text()
    }

    /// Waits for this text on either stream.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        self.shows(text, Self::printed)
    }

    /// Waits for this text on standard output. The notice of a request, on standard error, quotes
    /// the script, and so all that the script is going to say.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.shows(text, |job| job.output[0].text())
    }

    #[track_caller]
    fn shows(&self, text: &str, view: fn(&Self) -> String) -> &Self {
        wait_until(&format!("the output {text:?}"), || {
            self.is_silent() || view(self).contains(text)
        });
        assert_mentions(&view(self), text);
        self
    }

    fn is_silent(&self) -> bool {
        self.readers.iter().all(JoinHandle::is_finished)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the process alone. Its children may still hold its output open.
    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        wait_for("the command to end", || self.child.try_wait().unwrap())
    }

    /// Closes its input pipe, and waits for it to end and for the last of its output.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let _terminal = self.input.take().filter(|input| rustix::termios::isatty(input));
        let status = self.status();
        wait_until("the command's output to close", || self.is_silent());
        let mut stderr = self.output[1].text();
        let start =
            stderr.rfind("vaultsudo-run: files: ").filter(|&at| stderr[at..].lines().count() == 1);
        let exit_line = stderr.split_off(start.unwrap_or(stderr.len()));
        Output { status, stdout: self.output[0].text(), stderr, exit_line }
    }

    #[track_caller]
    pub fn succeeds(self) -> Output {
        let output = self.finish();
        assert!(output.status.success(), "the command failed: {output:#?}");
        output
    }

    /// A session that could not start does not count.
    #[track_caller]
    pub fn fails(self) -> Output {
        let output = self.finish();
        assert!(!matches!(output.status.code(), Some(0 | 125)), "expected a failure: {output:#?}");
        output
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let output = self.finish();
        assert_eq!(output.status.code(), Some(code), "{output:#?}");
        output
    }
}

impl Output {
    pub fn text(&self) -> String {
        format!("{}{}{}", self.stdout, self.stderr, self.exit_line)
    }

    /// Asserts that this text is on either stream.
    #[track_caller]
    pub fn mentions(self, text: &str) -> Self {
        assert_mentions(&self.text(), text);
        self
    }

    /// Standard output as a JSON array.
    #[track_caller]
    pub fn list(&self) -> Vec<Value> {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

impl Capture {
    fn fill(&self, source: OwnedFd) -> JoinHandle<()> {
        let sink = self.clone();
        std::thread::spawn(move || {
            let (mut source, mut chunk) = (File::from(source), [0; 4096]);
            while let Ok(length @ 1..) = source.read(&mut chunk) {
                sink.0.lock().unwrap().extend(&chunk[..length]);
            }
        })
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into()
    }
}
