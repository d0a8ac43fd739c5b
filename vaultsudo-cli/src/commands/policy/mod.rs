//! `vaultsudo policy`: look at the rules as a session here would get them. None of it needs a daemon
//! but `suggest`, for a user who cannot read the chain.

mod check;
mod explain;
mod operands;
mod request;
mod suggest;
pub mod trust;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Release;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_policy::shelf::read_folder;
use vaultsudo_policy::signed::{self, Proof};
use vaultsudo_policy::{Error, Links, Lower, Policy, Profile, Shelf, Source, arrange, load, stack};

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
    let mut programs = env::current_exe().context("cannot find this program's folder")?;
    programs.pop();
    Ok(arrange(&Local, home, workspace, &Layout::from_env(), &programs)?)
}

pub fn resolve(path: &Path) -> Option<PathBuf> {
    Local.resolve(path).ok()
}

/// A folder's files, which must be signed if `signers` exists.
fn read_signed(folder: &Path, signers: &Path) -> Result<(Vec<Source>, Option<Release>), Error> {
    let sources = read_folder(&Local, folder)?;
    let verify = |proof: Proof| {
        proof.verify(&sources, signed::latest(&Local, &Layout::from_env())?.as_slice())
    };
    let release = Proof::read(&Local, signers, folder)?.map(verify).transpose()?;
    Ok((sources, release))
}

/// The built-in rules and the administrator's.
pub fn base() -> Result<Vec<Rule>, Error> {
    let layout = Layout::from_env();
    let (mut sources, _) = read_signed(&layout.policy(), &layout.signers())?;
    // The daemon reports a `web.toml` that it cannot use.
    let web = vaultsudo_common::web::Settings::load(&layout).ok().and_then(|it| it.policy());
    let name = layout.web_settings().display().to_string();
    sources.extend(web.map(|text| Source { name, bytes: text.into() }));
    load(&sources)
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
