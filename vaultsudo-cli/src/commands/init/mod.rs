//! `vaultsudo init`: a first policy, from what is [`found`] here and a few [`questions`].

mod found;
mod questions;

use std::fs::DirBuilder;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::client::Command;
use vaultsudo_common::rule::Layer;
use vaultsudo_common::session::Places;
use vaultsudo_policy::shelf::{PROJECT_FILE, USER_FOLDER};
use vaultsudo_policy::{Source, lint, loosens, read_lower};

use self::found::Found;
use super::output::print;
use super::policy::{base, places, resolve};
use crate::daemon::Call;
use crate::run::workspace;

const HEAD: &str = "# These rules add to the built-in ones, and the strictest that matches wins.
# After an edit, run `vaultsudo policy check`.
version = 1
";

#[derive(clap::Args)]
pub struct Options {
    /// Ask nothing, and take the defaults, none of which allows anything
    #[arg(long, short)]
    yes: bool,
}

pub fn run(options: &Options) -> Result<()> {
    // This is for the message and the record. No session can write either file in any case.
    if let Ok(call) = Call::new(&Command::Init) {
        call.done()?;
    }
    let (home, workspace) = workspace::here()?;
    let (layer, path) = match &workspace {
        Some(workspace) => (Layer::Project, workspace.join(PROJECT_FILE)),
        None => (Layer::User, home.join(USER_FOLDER).join("policy.d/init.toml")),
    };
    let name = Bytes::from(path.as_path()).to_string();
    ensure!(
        path.symlink_metadata().is_err(),
        "{name} exists, and stays as it is. Edit it, or move it away and run this again."
    );

    let found = Found::look(&home, workspace.as_deref());
    print(&found.summary())?;
    let is_asking = !options.yes && io::stdin().is_terminal();
    let ask = |text: &str, default| if is_asking { ask(text, default) } else { Ok(default) };
    let mut text = HEAD.to_owned();
    for question in questions::about(&found) {
        text += &question.passage(ask(&question.text, question.default())?);
    }

    let file = Source { name: name.clone(), bytes: text.clone().into() };
    let places = places(home, workspace)?;
    print(&format!("\n{name}:\n\n{text}\n"))?;
    let wants_trust = validate(layer, &file, &places)?;
    ensure!(ask("Write this file?", true)?, "nothing was written");
    create(&path, &file.bytes).with_context(|| format!("cannot write {name}"))?;
    // The person has just read these very bytes.
    if let Some(workspace) = places.workspace.as_ref().filter(|_| wants_trust) {
        vaultsudo_editor::trust(places.home.as_path(), workspace, &file)
            .context("the file is written, and not trusted. Run `vaultsudo policy trust`")?;
    }
    print(&format!("Wrote {name}.\n{}", found.next_steps()))
}

/// Prints any warning, and says whether the file loosens.
fn validate(layer: Layer, file: &Source, places: &Places) -> Result<bool> {
    let own = read_lower(layer, std::slice::from_ref(file))?;
    let is_looser = own.iter().any(loosens);
    let findings = lint(&[base()?, own].concat(), places, resolve)?;
    for warning in findings.iter().map(ToString::to_string).filter(|it| it.contains(&file.name)) {
        print(&format!("warning: {warning}\n"))?;
    }
    Ok(is_looser)
}

fn ask(question: &str, default: bool) -> Result<bool> {
    loop {
        print(&format!("{question} [{}] ", if default { "Y/n" } else { "y/N" }))?;
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            bail!("the input ended, and nothing was written");
        }
        match answer.trim().to_lowercase().as_str() {
            "" => return Ok(default),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            _ => print("Answer y or n.\n")?,
        }
    }
}

/// Whole or not at all, and never in the place of a file that came while the person was answering.
fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().expect("it names a file");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mode = PermissionsExt::from_mode(0o644);
    let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist_noclobber(path).map(drop)?)
}
