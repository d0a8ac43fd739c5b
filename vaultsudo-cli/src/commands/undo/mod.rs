//! `diff`, `undo` and `checkpoint`. They work on the user's own store, with the user's rights.

mod checkpoint;
mod listing;

use std::io::{self, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use vaultsudo_common::Bytes;
use vaultsudo_common::client::Command;
use vaultsudo_common::disk::without_climbs;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::text::printable;
use vaultsudo_common::undo::Deed;
use vaultsudo_undo::{Obstacle, Plan, Record, Scope, Store};

pub use self::checkpoint::Checkpoint;
use self::listing::count;
use super::Format;
use super::output::{self, print};
use crate::daemon::Call;
use crate::notice;
use crate::run::workspace;

#[derive(Args)]
pub struct Diff {
    /// [default: the latest that changed something in this workspace]
    session: Option<String>,
    /// Only since this checkpoint
    #[arg(long, value_name = "N", default_value_t = 0)]
    since: u32,
    /// Show each change of content
    #[arg(long, short)]
    patch: bool,
    #[command(flatten)]
    format: Format,
    /// Only these, and what is in them
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Undo {
    /// [default: the latest that changed something in this workspace]
    session: Option<String>,
    /// Go back only to this checkpoint
    #[arg(long, value_name = "N", default_value_t = 0)]
    to: u32,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Also replace what was changed outside the session. That can be undone too
    #[arg(long)]
    force: bool,
    /// Delete what was kept of the session, to free the room
    #[arg(long, conflicts_with_all = ["to", "force", "paths"])]
    forget: bool,
    /// Only these, and what is in them
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let record = find(self.session.as_deref(), self.since > 0)?;
        let scope = Scope { checkpoint: self.since, paths: resolve(&self.paths)?, force: false };
        let plan = record.changes(scope).map_err(|error| unusable(&record, &error))?;
        if self.format.json {
            let described = plan.changes.iter().map(|change| {
                let mut json = serde_json::to_value(change)?;
                if self.patch {
                    json["patch"] = plan.patch(change).into();
                }
                Ok(json)
            });
            output::list(self.format, described, |_| String::new(), "")?;
        } else {
            print(&listing::summary(&plan, self.since, false))?;
            let mut patches =
                plan.changes.iter().filter(|_| self.patch).filter_map(|it| plan.patch(it));
            patches.try_for_each(|patch| print(&patch))?;
            elevated(&record.about.session).inspect(|note| eprintln!("vaultsudo: {note}"));
        }
        check_whole(plan.gaps, &plan.shelf())
    }
}

impl Undo {
    pub fn run(self) -> Result<()> {
        Call::new(&Command::Undo(None))?.done()?;
        let record = find(self.session.as_deref(), self.to > 0)?;
        let id = &record.about.session;
        if self.forget {
            ensure!(!record.is_in_use(), unusable(&record, &ErrorKind::ResourceBusy.into()));
            self.confirm(&format!(
                "Delete what was kept of session {id}? It can then not be undone."
            ))?;
            announce(id, Deed::Forget)?;
            return record.forget().map_err(|error| unusable(&record, &error));
        }
        let scope = Scope { checkpoint: self.to, paths: resolve(&self.paths)?, force: self.force };
        let plan = record.plan(scope).map_err(|error| unusable(&record, &error))?;
        // Nothing is done on a plan that nobody saw, and that is no success.
        print(&listing::summary(&plan, self.to, true)).map_err(|error| anyhow!("{error}"))?;
        elevated(id).inspect(|note| eprintln!("vaultsudo: {note}"));
        let (gaps, shelf) = (plan.gaps, plan.shelf());
        let obstacles: Vec<_> = plan.changes.iter().filter_map(|change| change.obstacle).collect();
        let failed = self.apply(plan)?;
        let is_loss = |it: &&Obstacle| !matches!(it, Obstacle::Rebuildable | Obstacle::Needed);
        let stay = obstacles.iter().filter(is_loss).count();
        let can_force = obstacles.contains(&Obstacle::ChangedOutside);
        let advice =
            if can_force { " `--force` also replaces what was changed outside." } else { "" };
        check_whole(gaps, &shelf)?;
        ensure!(
            stay + failed == 0,
            "not undone: {}, listed above.{advice}",
            count(stay + failed, "change")
        );
        Ok(())
    }

    /// Returns how many changes failed.
    fn apply(&self, plan: Plan) -> Result<usize> {
        if plan.is_idle() {
            return Ok(0);
        }
        let id = plan.record.about.session.clone();
        let due = plan.changes.iter().filter(|change| change.obstacle.is_none()).count();
        if due > 0 {
            self.confirm(&format!("Undo {}?", count(due, "change")))?;
        }
        announce(
            &id,
            Deed::Restore { checkpoint: self.to, changes: due as u64, forced: self.force },
        )?;
        let outcome =
            plan.apply().context("the undo stopped. Running it again goes on from there")?;
        for problem in &outcome.problems {
            eprintln!("vaultsudo: {}: {}", problem.path, printable(&problem.cause));
        }
        if due > 0 {
            let back = outcome.checkpoint;
            print(&format!("Undone. `vaultsudo undo {id} --to {back}` takes this undo back.\n"))?;
        }
        Ok(outcome.problems.len())
    }

    fn confirm(&self, question: &str) -> Result<()> {
        if !self.yes {
            ensure!(
                io::stdin().is_terminal(),
                "nothing was done: there is no terminal to ask on. Pass --yes."
            );
            ensure!(output::agrees(question)?, "nothing was done");
        }
        Ok(())
    }
}

/// For `vaultsudo-run`, as soon as the session is over.
pub fn exit_line(id: &str) -> Option<String> {
    let changes = store().record(id).and_then(|it| listing::tally(it.conclude().ok()?));
    let own = changes.map(|changes| {
        let it = notice::here();
        format!("{changes}. See `{it} diff {id}`, or take it back with `{it} undo {id}`.")
    });
    let parts: Vec<_> = own.into_iter().chain(elevated(id)).collect();
    (!parts.is_empty()).then(|| format!("files: {}", parts.join(" ")))
}

fn elevated(id: &str) -> Option<String> {
    let commands = |it: Record| format!("`{} undo {}`", notice::here(), it.about.session);
    let all: Vec<_> =
        store().elevated(id).into_iter().filter(|it| !it.is_blank()).map(commands).collect();
    (!all.is_empty())
        .then(|| format!("What elevated commands changed is undone apart: {}.", all.join(", ")))
}

fn announce(id: &str, deed: Deed) -> Result<()> {
    Call::new(&Command::Undo(Some((id.into(), deed))))?.done()
}

fn store() -> Store {
    Store::at(&Layout::from_env().undo_store(rustix::process::geteuid().as_raw()))
}

/// A session that made files and deleted them again has left no change, but has them in its
/// checkpoints.
fn find(session: Option<&str>, for_checkpoints: bool) -> Result<Record> {
    let store = store();
    let records = store.records().context("cannot read the undo store, which no session can")?;
    // In a session the store looks empty.
    let is_inside = || Call::new(&Command::Sessions).is_ok_and(|call| !call.daemon_is_visible());
    ensure!(
        !(records.is_empty() && is_inside()),
        "no session can read the undo store. Run this in another terminal."
    );
    if let Some(id) = session {
        return store.record(id).with_context(|| {
            format!(
                "nothing is kept of a session {} of yours: it changed no file, or has expired. \
                 Put paths after `--`.",
                Bytes::from(id)
            )
        });
    }
    let here = Here::find()?;
    let counts = |it: &Record| {
        !it.is_blank() || for_checkpoints && it.checkpoints().is_ok_and(|all| all.len() > 1)
    };
    let mut records = records.into_iter().filter(|it| here.is_in(it.about.workspace.as_ref()));
    // An elevated command began after the session that it ran for.
    let parent = |it: &Record| store.record(it.about.parent.as_ref()?).filter(counts);
    records.find(counts).map(|it| parent(&it).unwrap_or(it)).context(
        "no session of yours has changed a file in this workspace, or what was kept has expired. \
         Go to the workspace, or name a session.",
    )
}

struct Here {
    cwd: PathBuf,
    has_workspace: bool,
}

impl Here {
    fn find() -> Result<Self> {
        let cwd =
            std::env::current_dir().context("cannot find the current folder; name a session")?;
        let has_workspace = workspace::choose(None, &cwd, &workspace::home()?)?.is_some();
        Ok(Self { cwd, has_workspace })
    }

    fn is_in(&self, workspace: Option<&Bytes>) -> bool {
        workspace.map_or(!self.has_workspace, |top| self.cwd.starts_with(top.as_path()))
    }
}

/// By spelling, since what they name may be gone or have become a symlink.
fn resolve(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    paths.iter().map(|path| Ok(without_climbs(&std::path::absolute(path)?))).collect()
}

fn check_whole(gaps: usize, shelf: &Path) -> Result<()> {
    if gaps > 0 {
        bail!(
            "the session's journal is damaged in {}, so some changes may be missing. The contents \
             that were kept are in {}.",
            count(gaps, "place"),
            Bytes::from(shelf)
        );
    }
    Ok(())
}

fn unusable(record: &Record, error: &io::Error) -> anyhow::Error {
    let id = &record.about.session;
    match error.kind() {
        ErrorKind::ResourceBusy => anyhow!(
            "session {id} is still running, or is being undone. Let it end, or end it with \
             `vaultsudo kill {id}`."
        ),
        _ => anyhow!("cannot use what was kept of session {id}: {error}"),
    }
}
