//! A developer's real work on disk: a build, its tests, git and npm.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::contender::{CONTENDERS, Contender, vaultsudo};
use super::report::{heading, median, outcomes};
use super::stage::{Medium, NOBODY, Stage, numbers};
use crate::cargo::{cargo, target, workspace};
use crate::command::Run;
use crate::setup;

/// Each task's title and its target, in the order of [`SCRIPT`].
const TASKS: [(&str, f64); 5] = [
    ("`cargo build`", 1.03),
    ("`cargo test`", 1.03),
    ("`git checkout`", 1.2),
    ("`git status`", 1.03),
    ("`npm ci`", 1.2),
];

/// Prints the nanoseconds of each task. A file as new as the index is read again by each
/// `git status`, so the first comes after a pause and is not timed. The skipped tests set git keys
/// that ask.
const SCRIPT: &str = r#"set -e; PATH="$0/rust/bin:$PATH"
timed() { start=$(date +%s%N); "$@" >&2; printf '%s ' $(($(date +%s%N) - start)); }
ten() { for _ in 0 1 2 3 4 5 6 7 8 9; do "$@"; done; }
cd rust; timed cargo test --quiet --frozen --package vaultsudo-git --no-run
timed ten cargo test --quiet --frozen --package vaultsudo-git --tests -- --skip a_destination --skip a_push
cd ../tree; timed git checkout --quiet full
sleep 1; git status >/dev/null; timed ten git status --short
cd ../node; timed npm ci --offline --ignore-scripts --no-audit --no-fund --silent"#;

/// Makes the three projects in `$0/projects`. The tree is the crates' sources, `$2` times over.
const FURNISH: &str = r#"set -e; cd "$0"; mkdir projects .cargo projects/rust projects/node
cp -r "$1/vendor" vendor; cp -r "$1/npm" "$HOME/.npm"; cp "$1"/node/package*.json projects/node
printf '[source.crates-io]\nreplace-with = "v"\n[source.v]\ndirectory = "vendor"\n' >.cargo/config.toml
tar -xf "$1/source.tar" -C projects/rust
git() { command git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 "$@"; }
git init --quiet --initial-branch empty projects/tree; cd projects/tree
git commit --quiet --allow-empty --message empty
git --work-tree "$0/vendor" add --force .; one=$(git write-tree); git read-tree --empty
all=$(seq "$2" | sed "s/^/040000 tree $one\t/" | git mktree)
git branch full "$(git commit-tree -p empty -m full "$all")"; git repack -adq
echo "$(git ls-tree -r full | wc -l)""#;

fn downloads() -> Result<PathBuf> {
    Ok(target()?.join("bench"))
}

/// What needs the network, or the user's toolchain.
pub fn fetch() -> Result<()> {
    let (folder, pins) = (downloads()?, workspace().join("tests/mcp"));
    fs::create_dir_all(folder.join("node"))?;
    cargo()
        .args(["vendor", "--locked", "--respect-source-config"])
        .arg(folder.join("vendor"))
        .read()?;
    let mut archive = Command::new("git");
    archive.args(["archive", "HEAD", "--output"]).arg(folder.join("source.tar"));
    archive.current_dir(workspace()).run()?;
    for name in ["package.json", "package-lock.json"] {
        fs::copy(pins.join(name), folder.join("node").join(name))?;
    }
    let npm = || {
        let mut npm = Command::new("npm");
        npm.env("npm_config_cache", folder.join("npm")).current_dir(folder.join("node"));
        npm
    };
    npm().args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]).read()?;
    // The cache goes by address.
    fs::write(folder.join("registry"), npm().args(["config", "get", "registry"]).read()?)?;
    Ok(fs::write(folder.join("sysroot"), setup::sysroot()?.as_os_str().as_encoded_bytes())?)
}

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let (downloads, data) = (downloads()?, Medium::Disk.data());
    let mut furnish = Command::new("sh");
    furnish.args(["-c", FURNISH]).args([&data, &downloads]).arg(stage.scale.to_string());
    let files = furnish.env("HOME", Medium::Disk.home()).read()?;
    let sysroot = fs::read_to_string(downloads.join("sysroot"))?;
    Command::new("cp").args(["-r", &sysroot]).arg(data.join("rust")).run()?;
    let mut give = Command::new("chown");
    give.args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(&data).arg(Medium::Disk.home()).run()?;

    let _daemon = stage.daemon()?;
    let registry = fs::read_to_string(downloads.join("registry"))?;
    let contenders = [&CONTENDERS[0], vaultsudo()];
    let mut turns = [Vec::new(), Vec::new()];
    for round in 0..rounds as usize {
        // A file system is slower just after a large delete, so each goes first in turn.
        for who in [round % 2, 1 - round % 2] {
            turns[who].push(turn(stage, contenders[who], &data, &registry)?);
        }
    }
    let [bare, ours]: [[f64; TASKS.len()]; 2] = turns.map(|all| {
        std::array::from_fn(|task| median(all.iter().map(|it| it[task] / 1e6).collect()))
    });

    heading(&["bare ms", "vaultsudo ms"]);
    for (task, (title, _)) in TASKS.iter().enumerate() {
        println!("| {title} | {:.0} | {:.0} |", bare[task], ours[task]);
    }
    println!("\nThe tree has {files} files.");
    let ratio = |task: usize| (TASKS[task].0, TASKS[task].1, Some(ours[task] / bare[task]));
    outcomes(&(0..TASKS.len()).map(ratio).collect::<Vec<_>>());
    Ok(())
}

fn turn(
    stage: &Stage,
    contender: &Contender,
    data: &Path,
    registry: &str,
) -> Result<[f64; TASKS.len()]> {
    let mut command = stage.under(contender, Medium::Disk)?;
    let work = command.get_current_dir().context("the stage names a workspace")?.to_owned();
    Command::new("cp").arg("-a").arg(data.join("projects/.")).arg(&work).run()?;
    rustix::fs::syncfs(fs::File::open(&work)?)?;
    command.args(["sh", "-c", SCRIPT]).arg(data).env("npm_config_registry", registry);
    numbers(&command.read().context(contender.name)?)
}
