//! `vaultsudo scope`: list the scopes, and change a live session's.

use std::fs;
use std::path::Path;

use anyhow::{Error, Result, bail};
use clap::{Args, Subcommand};
use serde::Serialize;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;
use vaultsudo_common::tool::{Name, ScopeInUse, TaskScope};
use vaultsudo_policy::{Policy, names_in, scopes, unmatched};

use super::policy::{in_force, places};
use super::{Format, output};
use crate::daemon::Call;
use crate::run::workspace;

/// Where the agents keep a folder for each skill, in the home folder or the workspace.
const SKILLS: [&str; 6] = [
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".gemini/skills",
    ".opencode/skills",
    ".config/opencode/skills",
];

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Change {
    /// Limit a running session to a scope's tools
    Set { session: String, name: String },
    /// Lift a running session's scope
    Clear { session: String },
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    scope: TaskScope,
    sessions: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let (session, name) = match options.change {
        None => return list(options.format),
        Some(Change::Set { session, name }) => (session, Some(name)),
        Some(Change::Clear { session }) => (session, None),
    };
    let sessions = Call::new(&Command::Sessions)?;
    // Inside a session the daemon refuses, and records the attempt.
    if let Some(name) = name.as_ref().filter(|_| sessions.daemon_is_visible()) {
        let pick = |reply| if let Reply::Session(it) = reply { Some(it.session) } else { None };
        let all: Vec<_> = sessions.list(pick).collect::<Result<_>>()?;
        if let Some(found) = all.into_iter().find(|it| it.id == session) {
            let workspace = found.workspace.map(|path| path.as_path().to_owned());
            check(name, found.home.as_path(), workspace.as_deref())?;
        }
    }
    Call::new(&Command::SetScope { session: session.clone(), name: name.clone() })?.done()?;
    let state =
        name.map_or("has no scope".into(), |name| format!("is limited to the scope {name}"));
    output::print(&format!("Session {} {}.\n", printable(&session), printable(&state)))
}

/// Fails if the scope is unknown, or has a pattern that can match nothing.
pub fn check(name: &str, home: &Path, workspace: Option<&Path>) -> Result<()> {
    let policy = policy(home, workspace)?;
    let scope = policy.scope(name).map_err(|cause| Error::msg(printable(&cause)))?;
    let folders = [home].into_iter().chain(workspace).flat_map(|top| SKILLS.map(|it| top.join(it)));
    let skills = folders.flat_map(fs::read_dir).flatten().flatten();
    let skills = skills.map(|skill| format!("skill:{}", skill.file_name().display()));
    let known = vaultsudo_tools::local_tools().map(String::from).chain(skills);
    let known: Vec<_> = known.flat_map(|it| Name::parse(&it)).chain(names_in(&policy)).collect();
    if let Some(pattern) = unmatched(&scope, &known) {
        bail!(
            "`{}` in the scope {name} matches no known tool or skill. Correct it, or make your \
             program's own tool known by naming it in a rule's `tool` list.",
            printable(pattern)
        );
    }
    Ok(())
}

pub fn check_here(name: &str) -> Result<()> {
    let (home, workspace) = workspace::here()?;
    check(name, &home, workspace.as_deref())
}

fn list(format: Format) -> Result<()> {
    let (home, workspace) = workspace::here()?;
    let unused = |scope| Listed { scope, sessions: Vec::new() };
    let mut all: Vec<_> =
        scopes(&policy(&home, workspace.as_deref())?).into_iter().map(unused).collect();
    let pick = |reply| if let Reply::Scope(it) = reply { Some(it) } else { None };
    // With no daemon, no session can say.
    for in_use in Call::new(&Command::Scopes).into_iter().flat_map(|call| call.list(pick)) {
        let ScopeInUse { session, scope } = in_use?;
        match all.iter_mut().find(|known| known.scope == scope) {
            Some(known) => known.sessions.push(session),
            None => all.push(Listed { scope, sessions: vec![session] }),
        }
    }
    let text = |Listed { scope, sessions }: &Listed| {
        let lists =
            scope.lists.iter().map(|list| format!("  tools     {}\n", printable(&list.join(" "))));
        let sessions =
            (!sessions.is_empty()).then(|| format!("  sessions  {}\n", sessions.join(" ")));
        format!("{}\n{}", printable(&scope.name), lists.chain(sessions).collect::<String>())
    };
    let empty = "There is no scope. Define one in a [[scope]] table of your policy.";
    output::list(format, all.into_iter().map(Ok), text, empty)
}

pub fn policy(home: &Path, workspace: Option<&Path>) -> Result<Policy> {
    Ok(in_force(&places(home.into(), workspace.map(Into::into))?, None)?.0)
}
