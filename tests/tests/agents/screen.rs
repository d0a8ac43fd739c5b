//! The agent's own interface, in a tmux that runs outside the session.

use vaultsudo_tests::wait_until;

use crate::stage::Stage;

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

    pub fn presses(&self, keys: &[&str]) {
        for key in keys {
            // Agents take keys that come at once for a paste, or for an answer to the last dialog.
            std::thread::sleep(std::time::Duration::from_secs(1));
            self.tmux(&["send-keys", key]);
        }
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        self.0.command(&[&["tmux"], arguments].concat()).unlogged().start().succeeds().stdout
    }
}
