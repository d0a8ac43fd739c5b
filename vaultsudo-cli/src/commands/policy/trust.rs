//! `policy trust`.

use std::fs;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::client::Command;
use vaultsudo_common::disk::{Local, optional};
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::text::printable;
use vaultsudo_common::{Bytes, Digest};
use vaultsudo_policy::shelf::{PROJECT_FILE, Trust};
use vaultsudo_policy::{Shelf, loosens, read_lower};

use super::Here;
use crate::commands::output::{agrees, json, print};
use crate::daemon::Call;

#[derive(clap::Args)]
pub struct Options {
    /// Take the trust back
    #[arg(long)]
    revoke: bool,
    /// Trust the file only if it has this SHA-256, and ask nothing
    #[arg(long, conflicts_with = "revoke")]
    hash: Option<Digest>,
    #[command(flatten)]
    here: Here,
}

pub fn run(options: &Options) -> Result<()> {
    // This is for the message and the record. No session can write the trust folder in any case.
    if let Ok(call) = Call::new(&Command::Trust) {
        call.done()?;
    }
    let places = options.here.places()?;
    let workspace =
        places.workspace.as_ref().context("run this in a project, or pass --workspace")?;
    let record = Trust::path(places.home.as_path(), workspace);
    let failed = || format!("cannot change {}", Bytes::from(record.as_path()));
    if options.revoke {
        optional(fs::remove_file(&record)).with_context(failed)?;
        return print(&format!("{PROJECT_FILE} in {workspace} can only tighten.\n"));
    }

    // What is shown and what is hashed are the same bytes, whatever happens to the file meanwhile.
    let file = Shelf::read(&Local, &places).project?;
    let file = file.with_context(|| format!("there is no {PROJECT_FILE} in {workspace}"))?;
    let hash = Digest::of(&file.bytes);
    ensure!(options.hash.is_none_or(|it| it == hash), "{PROJECT_FILE} has another hash, {hash}");
    let mut rules = read_lower(Layer::Project, std::slice::from_ref(&file))?;
    rules.retain(loosens);
    if rules.is_empty() {
        return print(&format!("{PROJECT_FILE} only tightens, which needs no trust.\n"));
    }
    let shown = rules.iter().map(show).collect::<Result<String>>()?;
    print(&format!("{PROJECT_FILE} in {workspace} (SHA-256 {hash}) loosens:\n{shown}"))?;
    if options.hash.is_none() && io::stdin().is_terminal() {
        ensure!(agrees("Trust it?")?, "not trusted");
    }
    vaultsudo_editor::trust(places.home.as_path(), workspace, &file).with_context(failed)?;
    print("Trusted, until the file changes.\n")
}

/// Every key that is set, so that none can loosen unseen. The reason is the project's own claim.
fn show(rule: &Rule) -> Result<String> {
    let mut text = format!("  {}\n", printable(&rule.name));
    let keys = serde_json::to_value(rule)?;
    for (key, value) in keys.as_object().into_iter().flatten() {
        let value = json(value)?;
        if !["name", "origin", "reason"].contains(&key.as_str())
            && !["null", "false", "[]"].contains(&value.as_str())
        {
            text += &format!("    {key} = {value}\n");
        }
    }
    Ok(text)
}
