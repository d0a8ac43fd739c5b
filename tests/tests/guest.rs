//! What `cargo xtask vm` promises of a guest. These run only there.

use std::fs;
use std::process::Command;

/// The guest's own kernel is told to allow the write, so only the host can refuse it.
#[test]
fn root_cannot_write_to_the_host() {
    let script = r#"set -e
        place=$(findmnt --noheadings --types virtiofs --output TARGET --target .)
        mount -o remount,rw "$place"
        findmnt --noheadings --output OPTIONS "$place"
        mkdir written-by-a-guest"#;
    let output = Command::new("unshare").args(["--mount", "sh", "-c", script]).output().unwrap();
    assert!(output.stdout.starts_with(b"rw,"), "{output:?}");
    let complaint = String::from_utf8_lossy(&output.stderr);
    vaultsudo_tests::assert_mentions(&complaint, "Read-only file system");
}

#[test]
fn there_is_no_network_card() {
    let cards = fs::read_dir("/sys/class/net").unwrap().map(|card| card.unwrap().file_name());
    assert_eq!(cards.collect::<Vec<_>>(), ["lo"]);
}

#[test]
fn the_security_modules_are_on() {
    let read = |path| fs::read_to_string(path).unwrap();
    let modules = read("/sys/kernel/security/lsm");
    for module in ["bpf", "apparmor"] {
        vaultsudo_tests::assert_mentions(&modules, module);
    }
    assert_eq!(read("/proc/sys/kernel/yama/ptrace_scope"), "1\n");
}
