//! A developer's real work on disk: a build, its tests, git and npm.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::contender::{self, BARE, TRAP_ONLY, VAULTSUDO};
use super::report::{outcomes, side_by_side};
use super::stage::{Medium, NOBODY, Stage, numbers};
use crate::cargo::{cargo, target, workspace};
use crate::command::Run;
use crate::setup;

/// Prints the microseconds of a task.
const PRELUDE: &str = r#"set -e; PATH="$0/rust/bin:$PATH"
timed() { start=$(date +%s%6N); "$@" >&2; printf '%s ' $(($(date +%s%6N) - start)); }
ten() { for _ in 0 1 2 3 4 5 6 7 8 9; do "$@"; done; }
"#;

/// The skipped tests set git keys that ask.
const CARGO: &str = "cd rust; timed cargo test --quiet --frozen --package vaultsudo-git --no-run
timed ten cargo test --quiet --frozen --package vaultsudo-git --tests -- --skip a_destination --skip a_push";

/// A file as new as the index is read again by each `git status`, so the first comes after a pause
/// and is not timed.
const GIT_AND_NPM: &str = "cd tree; timed git checkout --quiet full
sleep 1; git status >/dev/null; timed ten git status --short
cd ../node; timed npm ci --offline --ignore-scripts --no-audit --no-fund --silent";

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
    // The build has one size, and takes longer than all the rest.
    let builds = stage.scale == 1;
    if builds {
        let sysroot = fs::read_to_string(downloads.join("sysroot"))?;
        Command::new("cp").args(["-r", &sysroot]).arg(data.join("rust")).run()?;
    }
    let mut give = Command::new("chown");
    give.args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(&data).arg(Medium::Disk.home()).run()?;

    let _daemon = stage.daemon()?;
    if builds {
        let tasks = [("`cargo build`", 1.03), ("`cargo test`", 1.03)];
        compare(stage, rounds.div_ceil(3), CARGO, tasks)?;
    }
    println!("\nThe tree has {files} files.");
    let tasks = [("`git checkout`", 1.2), ("`git status`", 1.03), ("`npm ci`", 1.2)];
    compare(stage, rounds, GIT_AND_NPM, tasks)
}

/// `tasks` has the title and the target of each figure that the script prints.
fn compare<const N: usize>(
    stage: &Stage,
    rounds: u32,
    script: &str,
    tasks: [(&str, f64); N],
) -> Result<()> {
    let (data, work) = (Medium::Disk.data(), Medium::Disk.work());
    let registry = fs::read_to_string(downloads()?.join("registry"))?;
    let contenders = [BARE, VAULTSUDO, TRAP_ONLY].map(contender::named);
    let titles = tasks.map(|(title, _)| title);
    let [bare, ours, _] = side_by_side(contenders, titles, rounds, |contender| {
        let mut command = stage.under(contender, Medium::Disk)?;
        Command::new("cp").arg("-a").arg(data.join("projects/.")).arg(&work).run()?;
        rustix::fs::syncfs(fs::File::open(&work)?)?;
        command.args(["sh", "-c", &format!("{PRELUDE}{script}")]).arg(&data);
        numbers(&command.env("npm_config_registry", &registry).read()?)
    })?;
    let ratio = |task: usize| (tasks[task].0, tasks[task].1, Some(ours[task] / bare[task]));
    outcomes(&(0..N).map(ratio).collect::<Vec<_>>());
    Ok(())
}
