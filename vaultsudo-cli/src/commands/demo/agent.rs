//! The scripted agent: a shell under `vaultsudo-run`, which is told one command at a time.

use std::fs::{self, Permissions};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, bail, ensure};
use vaultsudo_common::request::Request;
use vaultsudo_common::text::printable;

use super::stage::{Running, Stage};

/// Ends the output of each command, before its status.
const MARK: char = '\x1e';
const SCRIPT: &str =
    "#!/bin/sh\nwhile read -r line; do eval \"$line\" 2>&1; printf '\\036%d\\n' $?; done\n";
const LOG: &str = "session.log";

pub struct Agent<'a> {
    stage: &'a Stage,
    orders: PipeWriter,
    output: PipeReader,
    unread: Vec<u8>,
    session: Running,
}

/// How a command ended.
pub struct Ended {
    pub succeeded: bool,
    pub said: String,
}

impl<'a> Agent<'a> {
    pub fn start(stage: &'a Stage) -> Result<Self> {
        let script = stage.place.file("agent");
        fs::write(&script, SCRIPT)?;
        fs::set_permissions(&script, Permissions::from_mode(0o755))?;
        let ((stdin, orders), (output, stdout)) = (std::io::pipe()?, std::io::pipe()?);
        rustix::io::ioctl_fionbio(&output, true)?;
        let mut command = stage.place.command("vaultsudo-run");
        // A held call waits for a person who is reading.
        command.args(["--profile", "none", "--timeout", "24h"]).arg(script);
        command.stdin(stdin).stdout(stdout);
        // A daemon that stops clears away only the sessions whose client has gone.
        let session = stage.start(command, LOG, rustix::process::Signal::KILL)?;
        let mut agent = Self { stage, orders, output, unread: Vec::new(), session };
        agent.send(":");
        agent.finish()?;
        Ok(agent)
    }

    /// Runs a command that must raise no request.
    pub fn unasked(&mut self, command: &str) -> Result<Ended> {
        self.begin(command)?;
        self.finish()
    }

    /// Starts a command that must be held, and gives its request.
    pub fn held(&mut self, command: &str) -> Result<Request> {
        self.begin(command)?;
        let stage = self.stage;
        stage.wait_for("a request", || {
            ensure!(self.ended()?.is_none(), "`{command}` was not held");
            Ok(stage.list(&["pending"])?.pop())
        })
    }

    /// As [`Self::held`], and the agent goes on with other work.
    pub fn held_in_background(&mut self, command: &str) -> Result<Request> {
        self.meanwhile(&format!("{command} &"))?;
        self.stage.wait_for("a request", || Ok(self.stage.list(&["pending"])?.pop()))
    }

    /// Runs a command while a request is open. It must succeed.
    pub fn meanwhile(&mut self, command: &str) -> Result<()> {
        self.begin(command)?;
        let stage = self.stage;
        let Ended { succeeded, said } = stage.wait_for("the agent", || self.ended())?;
        ensure!(succeeded, "`{command}` failed: {said}");
        Ok(())
    }

    /// Waits for the command in hand, and shows what it said.
    pub fn finish(&mut self) -> Result<Ended> {
        let stage = self.stage;
        let ended = stage.wait_for("the agent", || match self.ended()? {
            None => match stage.list::<Request>(&["pending"])?.pop() {
                Some(request) => bail!("an unexpected request came: {}", request.summary),
                None => Ok(None),
            },
            ended => Ok(ended),
        })?;
        stage.voice.output(&stage.place.shorten(&ended.said))?;
        Ok(ended)
    }

    /// Ends the session as an agent does, and not by a signal.
    pub fn leave(mut self) -> Result<()> {
        self.send("exit 0");
        self.stage.wait_for("the session to end", || Ok(self.session.0.try_wait()?)).map(drop)
    }

    fn begin(&mut self, command: &str) -> Result<()> {
        self.stage.voice.command("agent", command)?;
        self.send(command);
        Ok(())
    }

    fn send(&mut self, command: &str) {
        // If the session has ended, `ended` says why.
        let _ = writeln!(self.orders, "{command}");
    }

    fn ended(&mut self) -> Result<Option<Ended>> {
        let _ = self.output.read_to_end(&mut self.unread);
        let text = String::from_utf8_lossy(&self.unread).into_owned();
        if let Some((said, status)) = text.split_once(MARK).filter(|_| text.ends_with('\n')) {
            self.unread.clear();
            let said = said.lines().map(|line| printable(line) + "\n").collect();
            return Ok(Some(Ended { succeeded: status == "0\n", said }));
        }
        ensure!(
            self.session.0.try_wait()?.is_none(),
            "the demo's session could not start, or has ended. `vaultsudo-run` said:{}",
            self.stage.log(LOG)
        );
        Ok(None)
    }
}
