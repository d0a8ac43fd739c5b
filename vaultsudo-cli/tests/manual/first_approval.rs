//! The README's first steps. The `service` suite follows those of docs/install.md.

use vaultsudo_tests::manual::Page;
use vaultsudo_tests::{Host, ROOT, Shell, wait_for};

const RUN: &str = "cargo xtask run";
const BARE: &str = "PATH=/usr/bin:/bin exec";

#[test]
fn the_readme_leads_to_a_first_approval() {
    let readme = Page::read("README.md");
    let start = readme.example(RUN).lines().find_map(|line| line.strip_prefix(RUN)).unwrap();
    let mut spans = readme.spans().into_iter().map(|(_, span)| span);
    let waits = spans.find(|span| span.contains("~/hello")).expect("the README has a first step");

    // That task builds the programs, starts a private daemon, and becomes this command. It puts
    // nothing on PATH.
    let host = Host::with_sentinel();
    let start = format!("exec 2> ~/screen; run=$(command -v vaultsudo-run); {BARE} $run {start}");
    let mut shell = Shell::new(host.bare(&start));
    shell.succeeds("touch work.txt");
    shell.begin(&waits);
    let advice = wait_for("the notice", || {
        let screen = host.read("~/screen");
        let mut columns = screen.lines().flat_map(|line| line.split("   ")).map(str::trim);
        columns.find(|column| column.contains("vaultsudo approve ")).map(String::from)
    });
    assert!(!host.exists("~/hello"));
    host.command(&["sh", "-c", &format!("{BARE} env {advice}")]).user(ROOT).start().succeeds();
    shell.end().unwrap();
    assert!(host.exists("~/hello"));
    assert_eq!(host.questions().len(), 1);
}
