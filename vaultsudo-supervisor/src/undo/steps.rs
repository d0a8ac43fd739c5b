//! Tells where a destructive step begins, so that a checkpoint can come before it. That is a guess
//! from command lines and calls. A wrong one costs a checkpoint, and never what is kept.

use std::collections::HashMap;
use std::time::Duration;

use vaultsudo_common::Bytes;
use vaultsudo_common::text::command_line;
use vaultsudo_common::time::BootTime;

use crate::caller::Caller;
use crate::calls::{is_recursive_rm, program_arguments};

/// The git commands that can lose work.
const DESTRUCTIVE: &str = "am checkout checkout-index cherry-pick clean filter-branch gc merge \
    prune pull read-tree rebase reflog reset restore revert rm sparse-checkout stash submodule \
    switch worktree";
/// The options that make another command so.
const FORCING: &str = "--amend --delete --force -D -M -d -f";
const TAKE_A_VALUE: &str = "-C -c --git-dir --namespace --work-tree";
const MAX_ARGV_BYTES: u64 = 64 << 10;
const MAX_PROCESSES: usize = 1024;
/// Deletes that are closer together than this are one.
const PAUSE: Duration = Duration::from_secs(1);

enum Process {
    /// Its command line has said all there is to say.
    Known,
    /// A program that may delete a tree at any time.
    Watched(Deleting),
}

#[derive(Default)]
struct Deleting {
    /// Until then it is taken to be at that.
    until: Option<BootTime>,
    /// The deletes since its last other change.
    in_a_row: u32,
}

impl Deleting {
    /// Whether a step begins with this change.
    fn begins(&mut self, is_recursive: Option<&dyn Fn() -> bool>) -> bool {
        let Some(is_recursive) = is_recursive else {
            // After a lone delete the step goes on: `tar` replaces a tree one file at a time.
            if std::mem::take(&mut self.in_a_row) > 1 {
                self.until = None;
            }
            return false;
        };
        let is_at_it = self.until.is_some_and(|it| !it.has_passed());
        let goes_on = is_at_it || is_recursive();
        self.until = goes_on.then(|| BootTime::after(PAUSE));
        self.in_a_row = self.in_a_row.saturating_add(1);
        goes_on && !is_at_it
    }
}

#[derive(Default)]
pub struct Steps(HashMap<u32, Process>);

impl Steps {
    /// Call for each change. Returns a label if a step begins with it. `is_recursive` is given
    /// for a delete, and says whether that looks like a part of a tree's.
    pub fn begins(
        &mut self,
        caller: &Caller,
        is_recursive: Option<&dyn Fn() -> bool>,
    ) -> Option<String> {
        let pid = caller.pid().ok()?;
        let argv = || caller.argv(MAX_ARGV_BYTES).unwrap_or_default();
        if !self.0.contains_key(&pid) {
            if self.0.len() >= MAX_PROCESSES {
                self.0.retain(|pid, _| std::path::Path::new(&format!("/proc/{pid}")).exists());
            }
            let argv = argv();
            let is_destructive = is_destructive(&argv);
            let is_known = is_destructive || program_arguments(&argv, "git").next().is_some();
            let watched = Process::Watched(Deleting::default());
            self.0.insert(pid, if is_known { Process::Known } else { watched });
            if is_destructive {
                return Some(format!("before {}", command_line(&argv)));
            }
        }
        let Some(Process::Watched(deleting)) = self.0.get_mut(&pid) else { return None };
        deleting
            .begins(is_recursive)
            .then(|| format!("before a recursive delete by {}", command_line(&argv())))
    }

    /// Call when it runs another program.
    pub fn forget(&mut self, caller: &Caller) {
        // A process that runs a program nearly always has one thread.
        self.0.remove(&caller.tid);
    }
}

fn is_destructive(argv: &[Bytes]) -> bool {
    let is_among = |all: &str, word: &[u8]| all.split_whitespace().any(|it| it.as_bytes() == word);
    let mut words = program_arguments(argv, "git");
    while let Some(word) = words.next() {
        if is_among(TAKE_A_VALUE, word) {
            words.next();
        } else if !word.starts_with(b"-") {
            return is_among(DESTRUCTIVE, word) || words.any(|word| is_among(FORCING, word));
        }
    }
    is_recursive_rm(argv) || program_arguments(argv, "find").any(|word| word == b"-delete")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_that_can_lose_work_are_told_from_the_rest() {
        let judge =
            |line: &str| is_destructive(&line.split(' ').map(Bytes::from).collect::<Vec<_>>());
        for line in ["git -C a reset --hard", "/bin/git branch -D a", "rm -r a", "find -delete"] {
            assert!(judge(line), "{line}");
        }
        for line in ["git -C reset status", "git commit -m reset", "rm a", "echo git clean"] {
            assert!(!judge(line), "{line}");
        }
    }
}
