//! The POSIX conformance suite, which `cargo xtask test` installs, bare and in a workspace.

use std::collections::BTreeMap;

use vaultsudo_tests::{Host, Output};

const COMMAND: &str = "/srv/tools/bin/pjdfstest --configuration-file ~/pjdfstest.toml";
/// Every feature that Linux has. The nap outlasts the longest tick of the kernel's clock.
const SETTINGS: &str = "
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.02
[dummy_auth]
entries = [['nobody', 'nogroup'], ['alex', 'alex']]
";

/// Each case's outcome: `ok`, `FAILED` or `skipped`. Indented lines give reasons.
fn outcomes(output: &Output) -> BTreeMap<&str, &str> {
    let (cases, summary) = output.stdout.split_once("\nSummary").expect("it ran to its end");
    let cases = cases.lines().filter(|line| !line.starts_with(char::is_whitespace));
    let cases: BTreeMap<_, _> = cases
        .filter_map(|line| line.split_once(' ').map(|(case, outcome)| (case, outcome.trim())))
        .filter(|(_, outcome)| ["ok", "FAILED", "skipped"].contains(outcome))
        .collect();
    assert!(summary.contains(&format!(" {} total", cases.len())), "{summary}");
    cases
}

#[test]
fn every_case_ends_as_it_does_bare() {
    let host = Host::with_tools().with_file("~/pjdfstest.toml", SETTINGS);
    let (bare, inside) = (host.bare(COMMAND).finish(), host.unasked(COMMAND));
    let (bare, inside) = (outcomes(&bare), outcomes(&inside));
    assert_eq!(inside.len(), bare.len());
    let differing: Vec<_> = inside.iter().filter(|(case, is)| bare[*case] != **is).collect();
    assert!(differing.is_empty(), "these end otherwise than bare: {differing:#?}");

    let count = |outcome| inside.values().filter(|is| **is == outcome).count();
    println!("{} ok, {} failed, {} skipped", count("ok"), count("FAILED"), count("skipped"));
    assert!(count("ok") >= 200, "only {} cases passed", count("ok"));
}
