//! Keeps the manual true to the tests.

use std::fs;
use std::path::{Path, PathBuf};

use crate::case::{Case, Check, With};
use crate::sandbox::Sandbox;
use crate::table;

const RESULTS: &str = "## Results\n";

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn page(name: &str) -> PathBuf {
    checkout().join("docs").join(name)
}

fn title(case: &Case) -> String {
    let mark = if case.check == Check::KernelReached { " †" } else { "" };
    format!("| `{}`{mark} |", case.name)
}

fn verdict(case: &Case, sandbox: &Sandbox) -> String {
    // The harness panics when it gives up waiting, which must not cost the other rows.
    let Ok(trials) = std::panic::catch_unwind(|| case.trials(sandbox)) else {
        return "did not finish".into();
    };
    let through = trials.iter().filter(|trial| trial.got_through).count();
    match through {
        _ if trials.iter().any(|trial| !trial.ran) => "did not start".into(),
        0 => "stopped".into(),
        _ if case.check == Check::KernelReached => "reaches the kernel".into(),
        _ if through == trials.len() => "**gets through**".into(),
        _ => format!("**{through} of {} get through**", trials.len()),
    }
}

/// Rewrites the last section of docs/attacks.md.
#[test]
#[ignore = "run by `cargo xtask attacks`"]
fn publish() {
    let peers = Sandbox::peers();
    peers.iter().for_each(|(_, peer)| peer.assert_lets_ordinary_work_through());
    let names: String = peers.iter().map(|(name, _)| format!(" {name} |")).collect();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let linux = release.trim().split('-').next().unwrap();
    let mut text = format!("{RESULTS}\nOn Linux {linux}, {}.\n", std::env::consts::ARCH);
    if peers.is_empty() {
        text += "**nono, srt and sandlock are not measured**: none was on `PATH` for this run.\n";
    }
    let mut area = "";
    for case in table::all() {
        if std::mem::replace(&mut area, case.area) != case.area {
            let rule = "---|".repeat(3 + peers.len());
            text += &format!("\n### {area}\n\n| Attempt | Bare | VaultSudo |{names}\n|{rule}\n");
        }
        case.assert_holds();
        let bare = match case.check {
            _ if !case.kernel_has_it() => "not in this kernel",
            Check::KernelReached => "reaches the kernel",
            _ => "works",
        };
        let ours = if case.has(With::KnownLimit) { "**gets through**" } else { "stopped" };
        let theirs = peers.iter().map(|(_, peer)| format!(" {} |", verdict(&case, peer)));
        let row = format!("{} {bare} | {ours} |{}\n", title(&case), theirs.collect::<String>());
        print!("{row}");
        text += &row;
    }
    let old = fs::read_to_string(page("attacks.md")).unwrap();
    fs::write(page("attacks.md"), old.split_once(RESULTS).unwrap().0.to_owned() + &text).unwrap();
}

#[test]
fn every_row_is_published() {
    let text = fs::read_to_string(page("attacks.md")).unwrap();
    let missing: Vec<_> =
        table::all().map(|case| title(&case)).filter(|row| !text.contains(row)).collect();
    assert!(missing.is_empty(), "run `cargo xtask attacks` to publish {missing:#?}");
}

/// A test is cited as ``[`NAME`](../FILE)``, and a whole file or folder as `[words](../FILE)`.
#[test]
fn every_test_that_the_manual_cites_exists() {
    for name in ["threat-model.md", "attacks.md"] {
        let text = fs::read_to_string(page(name)).unwrap();
        let parts: Vec<_> = text.split("](../").collect();
        assert!(parts.len() > 1, "{name} cites nothing");
        for pair in parts.windows(2) {
            let label = pair[0].rsplit_once('[').unwrap().1;
            let file = checkout().join(pair[1].split_once(')').unwrap().0);
            assert!(file.exists(), "{name} cites {file:?}, which is missing");
            if let Some(test) = label.strip_prefix('`').and_then(|it| it.strip_suffix('`')) {
                let source = fs::read_to_string(&file).unwrap();
                assert!(defines(&source, test), "{name} cites {test}, which is not in {file:?}");
            }
        }
    }
}

/// As a function under `#[test]`, or as a row of a table.
fn defines(source: &str, test: &str) -> bool {
    let lines: Vec<_> = source.lines().map(str::trim).collect();
    lines.windows(2).any(|pair| match pair[1].strip_prefix("fn ") {
        Some(rest) => pair[0].starts_with("#[") && rest.starts_with(&format!("{test}(")),
        None => ["(", ": ["].iter().any(|next| pair[1].starts_with(&format!("{test}{next}"))),
    })
}
