//! A session that stays up while a test changes the world around it.

use crate::{Job, wait_for};

/// Printed after each command, with its exit status.
const MARK: &str = "\n[status ";

pub struct Shell {
    /// A `bash` that reads commands from a pipe.
    pub job: Job,
    begun: usize,
}

impl Shell {
    #[track_caller]
    pub fn new(job: Job) -> Self {
        let mut shell = Self { job, begun: 0 };
        shell.succeeds("true");
        shell
    }

    /// Starts a command without waiting for it.
    pub fn begin(&mut self, command: &str) {
        self.job.send(&format!("{{ {command}\n}} </dev/null 2>&1; echo \"{MARK}$?]\"\n"));
        self.begun += 1;
    }

    /// Whether [`Self::end`] would return at once.
    pub fn has_ended(&self) -> bool {
        self.job.printed().matches(MARK).count() >= self.begun
    }

    /// Waits for the last command. Gives what it printed, as an error if it failed.
    #[track_caller]
    pub fn end(&mut self) -> Result<String, String> {
        wait_for("the shell's command to end", || {
            let running = self.job.is_running();
            let printed = self.job.printed();
            assert!(running, "the shell ended: {printed}");
            let parts: Vec<_> = printed.split(MARK).collect();
            let (status, _) = parts.get(self.begun)?.split_once("]\n")?;
            let said = parts[self.begun - 1];
            let said = if self.begun == 1 { said } else { said.split_once("]\n")?.1 };
            Some(if status == "0" { Ok(said.into()) } else { Err(said.into()) })
        })
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Result<String, String> {
        self.begin(command);
        self.end()
    }

    #[track_caller]
    pub fn succeeds(&mut self, command: &str) -> String {
        self.run(command).expect(command)
    }

    #[track_caller]
    pub fn fails(&mut self, command: &str) -> String {
        self.run(command).expect_err(command)
    }
}
