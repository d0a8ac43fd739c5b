//! Takes the secrets out of what a session starts with: its environment, its command and the
//! project's `.env` files. Each is brokered, dropped or kept, as its [`Fate`] says.

mod dotenv;
mod fate;
mod files;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::broker::{
    DISGUISE_BYTES, Disguise, MAX_SECRETS, Secret, Stored, Value, overwrite,
};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;

use self::fate::{Fate, Judge};
use super::tell;
use crate::daemon::{self, Call};

/// Names variables to keep, with commas between, as `--keep` does.
const KEEP: &str = "VAULTSUDO_KEEP";

/// What the launch takes to the daemon.
pub struct Brokered {
    pub secrets: Vec<Secret>,
    pub disguises: Vec<Disguise>,
}

pub struct Setting<'a> {
    pub keep: &'a [String],
    pub profile: Option<&'a str>,
    pub workspace: Option<&'a Path>,
    pub cwd: &'a Path,
}

pub fn arrange(
    env: &mut Vec<(Bytes, Bytes)>,
    argv: &mut [Bytes],
    Setting { keep, profile, workspace, cwd }: Setting,
) -> Result<Brokered> {
    let text = |bytes: &Bytes| String::from_utf8_lossy(&bytes.0).into_owned();
    let variables: Vec<_> = env.iter().map(|(name, value)| (text(name), text(value))).collect();
    let always = std::env::var(KEEP).unwrap_or_default();
    let keep: Vec<_> = always.split([',', ' ']).chain(keep.iter().map(String::as_str)).collect();
    let (stored, _) = stand_ins(Vec::new())?;
    let judge = Judge { keep: &keep, profile, stored: &stored, environment: &variables };

    let (mut secrets, mut dropped, mut notes) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (name, value) in &variables {
        match judge.variable(name, value) {
            Fate::Plain => {}
            Fate::Brokered(secret) => secrets.push(secret),
            Fate::Kept(why) => _ = notes.insert(why),
            Fate::Dropped => _ = dropped.insert(name.clone()),
        }
    }
    let (from_environment, mut disguises) = (secrets.len(), Vec::new());
    let files = workspace.map(|top| files::find(top, cwd, &mut notes)).transpose()?;
    for file in files.unwrap_or_default() {
        let found = file.secrets(&judge, &mut notes);
        if !found.is_empty() {
            secrets.extend(found);
            disguises.push(Disguise { path: file.path.into(), content: Bytes(file.content) });
        }
    }
    let size: usize = disguises.iter().map(|it| it.content.0.len()).sum();
    ensure!(
        secrets.len() <= MAX_SECRETS && size <= DISGUISE_BYTES,
        "over {MAX_SECRETS} keys were found, or .env files of over {DISGUISE_BYTES} bytes have \
         them. Move keys out with `vaultsudo secret add`, or pass --keep NAME"
    );

    env.retain(|(name, _)| !dropped.contains(&text(name)));
    let values = env.iter_mut().filter(|(name, _)| !keep.contains(&text(name).as_str()));
    // An agent can write a `.env`, so what one calls a key must not rewrite the next command.
    replace(&secrets[..from_environment], values.map(|(_, value)| value).chain(argv))?;
    replace(&secrets, disguises.iter_mut().map(|it| &mut it.content))?;
    for Stored { name, stand_in, .. } in stored.iter().filter(|it| !keep.contains(&&*it.name)) {
        dropped.remove(name);
        env.retain(|(own, _)| text(own) != *name);
        match stand_in {
            Ok(stand_in) => env.push((name.as_str().into(), stand_in.as_str().into())),
            Err(cause) => _ = notes.insert(format!("{cause}. Add it again, or remove it.")),
        }
    }

    if !dropped.is_empty() {
        notes.insert(format!(
            "dropped what looks secret: {}. Broker one with `vaultsudo secret add NAME --to HOST`, \
             or pass it on with --keep NAME.",
            Vec::from_iter(dropped).join(", ")
        ));
    }
    notes.iter().for_each(|note| tell(&printable(note)));
    Ok(Brokered { secrets, disguises })
}

/// Puts a stand-in for each copy of a secret, under whatever name.
fn replace<'t>(secrets: &[Secret], texts: impl Iterator<Item = &'t mut Bytes>) -> Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let mut values: Vec<_> = secrets.iter().map(|secret| secret.value.clone()).collect();
    // So that one which holds another is replaced whole.
    values.sort_by_key(|value| std::cmp::Reverse(value.expose().len()));
    let (_, stand_ins) = stand_ins(values.clone())?;
    for text in texts {
        for (value, stand_in) in values.iter().zip(&stand_ins) {
            overwrite(&mut text.0, value.expose().as_bytes(), stand_in.as_bytes());
        }
    }
    Ok(())
}

fn stand_ins(values: Vec<Value>) -> Result<(Vec<Stored>, Vec<String>)> {
    match Call::new(&Command::StandIns(values))?.reply()? {
        Reply::StandIns { stored, stand_ins } => Ok((stored, stand_ins)),
        _ => Err(daemon::mismatch()),
    }
}
