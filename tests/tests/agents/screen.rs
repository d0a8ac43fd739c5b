//! The agent's own interface, in a tmux that runs outside the session.

use std::thread::sleep;
use std::time::Duration;

use vaultsudo_tests::wait_until;

use crate::stage::Stage;

/// Agents take a key that comes at once for an answer to the last dialog.
const AFTER_A_DIALOG: Duration = Duration::from_secs(1);
/// They take keys that they read close together for a paste. So this counts from when the last shows.
const AFTER_A_KEY: Duration = Duration::from_millis(500);

pub struct Screen<'a>(&'a Stage);

impl<'a> Screen<'a> {
    /// Starts the agent, and gets through its first-run dialogs.
    pub fn open(stage: &'a Stage, launcher: &[&str]) -> Self {
        let tmux = ["tmux", "new-session", "-d", "-x", "150", "-y", "50"];
        stage.command(&[&tmux, launcher, stage.agent.command].concat()).start().succeeds();
        let screen = Self(stage);
        for (text, keys) in stage.agent.screens {
            screen.shows(text);
            screen.presses(keys);
        }
        screen
    }

    /// Waits for this text. Any question ends the wait, and the test.
    #[track_caller]
    pub fn shows(&self, text: &str) {
        let mut last = String::new();
        wait_until(&format!("{text:?} on the screen"), || {
            assert_eq!(self.0.host.questions(), [""; 0]);
            let now = self.tmux(&["capture-pane", "-p"]);
            if now != last {
                eprintln!("{}", now.trim_end());
                last = now;
            }
            last.contains(text)
        });
    }

    #[track_caller]
    pub fn submits(&self, text: &str) {
        sleep(AFTER_A_DIALOG);
        self.tmux(&["send-keys", text]);
        self.shows(text);
        sleep(AFTER_A_KEY);
        self.tmux(&["send-keys", "Enter"]);
    }

    fn presses(&self, keys: &[&str]) {
        let Some((last, moves)) = keys.split_last() else { return };
        // With its colours, which may be all that marks a choice.
        let look = || self.tmux(&["capture-pane", "-ep"]);
        sleep(AFTER_A_DIALOG);
        for key in moves {
            let before = look();
            self.tmux(&["send-keys", key]);
            wait_until("the choice to move", || look() != before);
            sleep(AFTER_A_KEY);
        }
        self.tmux(&["send-keys", last]);
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        self.0.command(&[&["tmux"], arguments].concat()).unlogged().start().succeeds().stdout
    }
}
