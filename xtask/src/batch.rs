//! Runs tests side by side, but never two at once in one process. There, one test's fork would
//! hold the other's files open for writing and its sockets connected, until it reached `exec`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;

use anyhow::{Result, ensure};

use crate::suite::Suite;

/// Tests in one process share what is slow to make, such as a database's files.
const MOST: usize = 10;
/// The options that still matter once the tests have been chosen.
const KEPT: [&str; 5] =
    ["--ignored", "--include-ignored", "--nocapture", "--no-capture", "--show-output"];

/// The suite in parts, each with a few tests of one module, which run one after another.
pub fn split(suite: &Suite) -> Result<Vec<Suite>> {
    let kept = suite.arguments.iter().filter(|word| KEPT.iter().any(|option| option == word));
    let part = |tests: Vec<String>| {
        let options = ["--exact", "--test-threads=1"].map(OsString::from);
        let tests = tests.into_iter().map(OsString::from);
        let arguments = options.into_iter().chain(kept.clone().cloned()).chain(tests).collect();
        Suite { arguments, ..suite.clone() }
    };
    Ok(groups(suite.list()?).into_iter().map(part).collect())
}

fn groups(tests: Vec<String>) -> Vec<Vec<String>> {
    let mut modules = BTreeMap::<String, Vec<String>>::new();
    for test in tests {
        let module = test.rsplit_once("::").map_or("", |(module, _)| module);
        modules.entry(module.into()).or_default().push(test);
    }
    modules.values().flat_map(|tests| tests.chunks(MOST)).map(<[_]>::to_vec).collect()
}

/// Runs `width` parts at a time, and returns the failures.
pub fn run_all(
    parts: &[Suite],
    width: usize,
    command: impl Fn(&Suite) -> Result<Command> + Sync,
) -> Vec<anyhow::Error> {
    let (queue, failures) = (Mutex::new(parts.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work = |part: &Suite| {
        let result = command(part).and_then(|command| run(&part.name, command));
        failures.lock().unwrap().extend(result.err());
    };
    thread::scope(|scope| {
        for _ in 0..width {
            scope.spawn(|| std::iter::from_fn(next).for_each(work));
        }
    });
    failures.into_inner().unwrap()
}

/// Prints what the part said in one piece, when it has ended.
fn run(suite: &str, mut command: Command) -> Result<()> {
    let mut log = tempfile::NamedTempFile::new()?;
    let file = log.reopen()?;
    let status = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).status()?;
    let mut text = format!("xtask: suite {suite}").into_bytes();
    log.read_to_end(&mut text)?;
    io::stdout().write_all(&text)?;
    let causes = panics(&String::from_utf8_lossy(&text));
    ensure!(status.success(), "the suite {suite} failed ({status}){causes}");
    Ok(())
}

/// Each panic's place and the start of its message, for a reader who has only the log's end.
fn panics(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let places = lines.windows(2).filter(|pair| pair[0].contains(" panicked at "));
    places.map(|pair| format!("\n  {} {:.300}", pair[0], pair[1])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_summed_up_by_its_panics() {
        let log = "test a ... FAILED\n\nthread 'a' panicked at a.rs:1:2:\ngave up\n$ rm x\n";
        assert_eq!(panics(log), "\n  thread 'a' panicked at a.rs:1:2: gave up");
    }

    #[test]
    fn each_test_is_in_one_group_with_others_of_its_module() {
        let many = Vec::from_iter((0..=MOST).map(|number| format!("a::{number}")));
        let others = ["a::b::c", "top"].map(String::from);
        let expected = [&others[1..], &many[..MOST], &many[MOST..], &others[..1]];
        assert_eq!(groups([&many[..], &others].concat()), expected);
    }

    #[test]
    fn a_part_that_fails_or_cannot_start_is_reported_and_the_rest_still_run() {
        let part = |name: &str| Suite { name: name.into(), ..Suite::default() };
        let parts = ["false", "true", "/nonexistent", "false"].map(part);
        assert_eq!(run_all(&parts, 2, |part| Ok(Command::new(&part.name))).len(), 3);
    }
}
