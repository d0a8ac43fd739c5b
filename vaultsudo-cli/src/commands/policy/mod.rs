//! `vaultsudo policy`: look at the rules as a session here would get them. Only the editor, and
//! what reads the chain, needs a daemon.

mod check;
mod edit;
mod explain;
mod operands;
mod report;
mod request;
mod suggest;
mod trust;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_editor::{Desk, administrators, read_signed};
use vaultsudo_policy::{Error, Links, Lower, Policy, Profile, Shelf, load, stack};

use crate::run::workspace;

#[derive(Subcommand)]
pub enum Order {
    /// Find errors, and rules that can never match or never decide
    Check(check::Options),
    /// Show the verdict on a command, a path or a connection, and run nothing
    Explain(explain::Options),
    /// Print the narrowest rules that would have spared a session its questions
    Suggest {
        /// [default: your latest session that asked anything]
        session: Option<String>,
    },
    /// Change a policy file in $EDITOR, and see what that would have done before you save it
    Edit(edit::Edit),
    /// Show which recorded verdicts a new policy file would change, and save nothing
    Replay(edit::Replay),
    /// Have your model draft a rule from plain words, and review it
    Draft(edit::Draft),
    /// Let this version of the workspace's .vaultsudo.toml loosen policy
    Trust(trust::Options),
}

#[derive(Args)]
struct Here {
    /// As for vaultsudo-run [default: this repository, or this folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn obey(order: Order) -> Result<()> {
    match order {
        Order::Check(options) => check::run(&options),
        Order::Explain(options) => explain::run(options),
        Order::Suggest { session } => suggest::run(session.as_deref()),
        Order::Edit(options) => edit::edit(&options),
        Order::Replay(options) => edit::replay(&options),
        Order::Draft(options) => edit::draft(&options),
        Order::Trust(options) => trust::run(&options),
    }
}

impl Here {
    fn folders(&self) -> Result<(PathBuf, Option<PathBuf>)> {
        let home = workspace::home()?;
        let workspace = workspace::choose(self.workspace.as_deref(), &cwd()?, &home)?;
        Ok((home, workspace))
    }

    fn places(&self) -> Result<Places> {
        let (home, workspace) = self.folders()?;
        places(home, workspace)
    }
}

fn cwd() -> Result<PathBuf> {
    env::current_dir().context("cannot find the current folder; `cd` to another")
}

pub fn places(home: PathBuf, workspace: Option<PathBuf>) -> Result<Places> {
    Ok(Desk::at(home.clone(), Layout::from_env())?.places(&home, workspace.as_deref())?)
}

pub fn resolve(path: &Path) -> Option<PathBuf> {
    Local.resolve(path).ok()
}

/// The built-in rules and the administrator's.
pub fn base() -> Result<Vec<Rule>, Error> {
    load(&administrators(&Layout::from_env())?)
}

/// The policy that a session would get now.
pub fn in_force(places: &Places, profile: Option<&Profile>) -> Result<(Policy, Lower)> {
    let mut lower = Lower::default();
    if let Some(error) = lower.update(&Shelf::read(&Local, places)).into_iter().next() {
        return Err(error.into());
    }
    let rules = Links::default().follow(&Local, &stack(&base()?, profile, &lower), places);
    Ok((Policy::new(&rules, places, resolve)?, lower))
}
