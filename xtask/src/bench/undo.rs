//! What keeping costs a session, and how long a diff and an undo take, beside nono's rollback.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::contender::{Contender, NONO, ROLLING_BACK, bare, vaultsudo};
use super::report::{heading, medians, outcomes, outcomes_at};
use super::stage::{Medium, NOBODY, Stage, time, typical_time};
use crate::command::on_path;

const OLD_FILES: usize = 10_000;
const LARGE_PROJECT: usize = 100_000;
const PER_FOLDER: usize = 1000;
const STARTS: u32 = 21;
const DELETE: [&str; 3] = ["rm", "-r", "old"];

/// The store is on the disk.
const MEDIA: [(Medium, &str); 2] =
    [(Medium::Disk, "disk"), (Medium::Tmpfs, "tmpfs, store on disk")];

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let _daemon = stage.daemon()?;
    let mut rows = Vec::new();
    heading(&[
        "job without ms",
        "job ms",
        "delete without ms",
        "delete ms",
        "diff ms",
        "diff --patch ms",
        "undo ms",
        "nono snapshot ms",
        "nono restore ms",
    ]);
    for (medium, name) in MEDIA {
        let all: Vec<_> = (0..rounds).map(|_| round(stage, medium)).collect::<Result<_>>()?;
        let row = medians(&all);
        println!("| {name} | {} |", row.map(|it| format!("{it:.0}")).join(" | "));
        rows.push(row);
    }
    heading(&["start ms", "nono start ms"]);
    for files in [0, stage.scaled(LARGE_PROJECT)] {
        let ours = &mut stage.under(vaultsudo(), Medium::Tmpfs)?;
        let nono = &mut stage.under(&ROLLING_BACK, Medium::Tmpfs)?;
        fill(&workspace(ours)?, files, "")?;
        let start = typical_time(STARTS, ours.arg("/bin/true"))?;
        println!("| {files} files | {start:.1} | {:.0} |", excuse(time(nono.arg("/bin/true"))));
    }
    let [job_without, job, delete_without, delete, _, _, undo, ..] = rows[0];
    outcomes(&[("job ÷ without undo", 1.1, Some(job / job_without))]);
    let files = stage.scaled(OLD_FILES);
    outcomes_at(
        stage.scale,
        &[
            (
                &format!("delete of {files} files ÷ without undo"),
                2.0,
                Some(delete / delete_without),
            ),
            ("undo ÷ delete without undo", 2.0, Some(undo / delete_without)),
        ],
    );
    Ok(())
}

fn round(stage: &Stage, medium: Medium) -> Result<[f64; 9]> {
    let job = |is_on| {
        switch(stage, is_on)?;
        stage.job(vaultsudo(), medium)
    };
    let (job_without, job) = (job(false)?, job(true)?);
    switch(stage, false)?;
    let (delete_without, _) = on_old_files(stage, vaultsudo(), medium, &DELETE)?;
    switch(stage, true)?;
    let mut for_diff = stage.under(bare(), medium)?;
    let (ours, mut undo) = on_old_files(stage, vaultsudo(), medium, &DELETE)?;
    let diff = time(for_diff.args(["vaultsudo", "diff"]))?;
    let patch = time(for_diff.arg("--patch"))?;
    let undo = restore(stage, undo.args(["vaultsudo", "undo", "--yes"]))?;
    let nono = || {
        // nono refuses `rm` as a command, so the files are deleted after its snapshot.
        let (snapshot, mut command) = on_old_files(stage, &ROLLING_BACK, medium, &["/bin/true"])?;
        fs::remove_dir_all(workspace(&command)?.join("old"))?;
        let latest = r#"nono rollback restore --snapshot 0 "$(ls -t ~/.local/state/nono/rollbacks | head -1)""#;
        Ok([snapshot, restore(stage, command.args(["sh", "-c", latest]))?])
    };
    let [nono_snapshot, nono_restore] =
        if on_path(NONO).is_some() { nono() } else { Ok([f64::NAN; 2]) }
            .unwrap_or_else(|error| [excuse(Err(error)); 2]);
    Ok([job_without, job, delete_without, ours, diff, patch, undo, nono_snapshot, nono_restore])
}

/// Also empties the store, so that no turn meets the quota.
fn switch(stage: &Stage, is_on: bool) -> Result<()> {
    let _ = fs::remove_dir_all(stage.root.0.join(format!("undo/{NOBODY}")));
    Ok(fs::write(stage.root.0.join("undo.toml"), format!("enabled = {is_on}"))?)
}

/// The time from the session's start to its exit, and a bare command in the same workspace.
fn on_old_files(
    stage: &Stage,
    contender: &Contender,
    medium: Medium,
    task: &[&str],
) -> Result<(f64, Command)> {
    let bare = stage.under(bare(), medium)?;
    let mut session = stage.under(contender, medium)?;
    fill(&workspace(&session)?, stage.scaled(OLD_FILES), "of the user's")?;
    Ok((time(session.args(task))?, bare))
}

fn restore(stage: &Stage, command: &mut Command) -> Result<f64> {
    let taken = time(command)?;
    let folders = fs::read_dir(workspace(command)?.join("old"))?;
    let files: usize =
        folders.map(|it| Ok(fs::read_dir(it?.path())?.count())).sum::<Result<_>>()?;
    ensure!(files == stage.scaled(OLD_FILES), "only {files} files came back");
    Ok(taken)
}

/// Unless `note` is empty, each file has a content of its own.
fn fill(workspace: &Path, files: usize, note: &str) -> Result<()> {
    let give = |path: &Path| chown(path, Some(NOBODY), Some(NOBODY));
    for number in 0..files {
        let folder = workspace.join(format!("old/{}", number / PER_FOLDER));
        if number % PER_FOLDER == 0 {
            fs::create_dir_all(&folder)?;
            give(&folder).and_then(|()| give(&workspace.join("old")))?;
        }
        let file = folder.join(number.to_string());
        fs::write(&file, if note.is_empty() { String::new() } else { format!("{number} {note}") })?;
        give(&file)?;
    }
    Ok(rustix::fs::syncfs(fs::File::open(workspace)?)?)
}

fn workspace(command: &Command) -> Result<PathBuf> {
    command.get_current_dir().map(Path::to_owned).context("the stage names a workspace")
}

/// A figure that nono fails to give is NaN.
fn excuse(figure: Result<f64>) -> f64 {
    figure.unwrap_or_else(|error| {
        eprintln!("xtask: nono failed: {}", error.root_cause());
        f64::NAN
    })
}
