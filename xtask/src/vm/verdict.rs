//! Whether a guest's run counts as a success. Only positive evidence does.

use anyhow::{Result, bail, ensure};

/// The guest prints this after each suite, then the suite's name and its exit status.
pub const ENDED: &str = "guest: exit status of ";
/// The kernel's last words after `poweroff`.
const POWERED_OFF: &str = "reboot: Power down";
/// The kernel sets a breakpoint while it patches its own code. With several processors QEMU can
/// still run that once it is gone, and the kernel then dies with these words.
const STALE_BREAKPOINT: &str = "int3: 0000";
const COMPLAINTS: [&str; 6] =
    ["WARNING: CPU", "BUG:", "Oops", "Kernel panic", "Call Trace:", STALE_BREAKPOINT];

#[derive(Default)]
pub struct Verdict {
    passed: usize,
    succeeded: Vec<String>,
}

impl Verdict {
    pub fn read(&mut self, line: &str) {
        if let Some(summary) = line.strip_prefix("test result: ") {
            let before = summary.split(" passed;").next().and_then(|s| s.rsplit(' ').next());
            self.passed += before.and_then(|count| count.parse().ok()).unwrap_or(0);
        }
        if let Some(name) = line.strip_prefix(ENDED).and_then(|rest| rest.strip_suffix(" 0")) {
            self.succeeded.push(name.into());
        }
    }

    pub fn of<'a>(&self, suites: impl Iterator<Item = &'a str>) -> Result<()> {
        let failed: Vec<_> =
            suites.filter(|name| !self.succeeded.iter().any(|s| s == name)).collect();
        ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
        ensure!(self.passed > 0, "no test ran. Check the filter.");
        Ok(())
    }
}

/// Judges the kernel by its console.
pub fn healthy(console: &str) -> Result<()> {
    let complains = |line: &&str| COMPLAINTS.iter().any(|complaint| line.contains(complaint));
    if let Some(line) = console.lines().find(complains) {
        bail!("the kernel complained: {line}");
    }
    ensure!(console.contains(POWERED_OFF), "the guest stopped before it was done");
    Ok(())
}

/// For an error of [`healthy`]'s, which quotes the first complaint.
pub fn blames_the_emulator(error: &anyhow::Error) -> bool {
    error.to_string().contains(STALE_BREAKPOINT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(lines: &[&str]) -> Result<(), String> {
        let mut verdict = Verdict::default();
        lines.iter().for_each(|line| verdict.read(line));
        verdict.of(["a", "b"].into_iter()).map_err(|error| error.to_string())
    }

    #[test]
    fn every_suite_must_succeed_and_some_test_must_run() {
        let [some, none] = [3, 0].map(|n| format!("test result: ok. {n} passed; 0 failed"));
        let [a, b, bad] = ["a 0", "b 0", "b 10"].map(|rest| format!("{ENDED}{rest}"));
        assert_eq!(judge(&[&some, &a, &none, &b]), Ok(()));
        assert_eq!(judge(&[&some, &a, &some, &bad]), Err("tests failed in: b".into()));
        assert_eq!(judge(&[&some, &a]), Err("tests failed in: b".into()));
        assert!(judge(&[&none, &a, &none, &b]).unwrap_err().contains("no test ran"));
    }

    #[test]
    fn the_kernel_must_power_off_with_no_complaint() {
        let end = "[   9.1] reboot: Power down\r\n";
        assert!(healthy(end).is_ok());
        assert!(healthy("").is_err());
        let warning = "[   8.0] WARNING: CPU: 0 PID: 7 at kernel/bpf/cgroup.c:1\r\n";
        assert!(healthy(&format!("{warning}{end}")).is_err());
    }
}
