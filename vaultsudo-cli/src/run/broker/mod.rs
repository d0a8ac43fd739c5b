//! Takes the secrets out of what a session starts with: its environment, its command and the
//! project's `.env` files. Each is brokered, dropped or kept, as its [`Fate`] says.

mod disguise;
pub mod dotenv;
mod fate;
mod files;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::broker::{
    Brought, DISGUISE_BYTES, Disguise, MAX_SECRETS, Stored, Value, overwrite,
};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;

use self::disguise::disguise;
use self::fate::{Fate, Judge};
use super::tell;
use crate::daemon::{self, Call};

/// Names variables to keep, with commas between, as `--keep` does.
const KEEP: &str = "VAULTSUDO_KEEP";

/// What the launch takes to the daemon.
pub struct Brokered {
    pub secrets: Vec<Brought>,
    pub disguises: Vec<Disguise>,
    pub leftovers: Leftovers,
    /// Found here, since the `.env` files are read only once.
    pub models: Vec<String>,
}

/// What it takes to tell, after the session, whether that saved a stand-in as if it were a key.
pub struct Leftovers {
    workspace: Option<PathBuf>,
    cwd: PathBuf,
    stand_ins: Vec<String>,
}

/// Keys with their stand-ins. The longest comes first, so that one which holds another is
/// replaced whole.
struct StandIns(Vec<(Value, String)>);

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
    let (mut secrets, mut dropped, mut notes) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let files = workspace.map(|top| files::find(top, cwd, &mut notes)).transpose()?;
    let files = &files.unwrap_or_default();
    let judge = Judge { keep: &keep, profile, stored: &stored, environment: &variables, files };

    for (name, value) in &variables {
        notes.extend(judge.doubt(name));
        match judge.variable(name, value) {
            Fate::Plain => {}
            Fate::Brokered(secret) => secrets.push(secret),
            Fate::Kept(why) => _ = notes.insert(why),
            Fate::Dropped => _ = dropped.insert(name.clone()),
        }
    }
    let exported: Vec<_> = secrets.iter().map(|it| it.secret.value.clone()).collect();
    let mut keyed: Vec<_> =
        files.iter().map(|file| (file, file.keys(&judge, &mut notes))).collect();
    keyed.retain(|(_, keys)| !keys.is_empty());
    let saved = keyed.iter().flat_map(|(_, keys)| keys).map(|key| key.value.clone());
    let values: Vec<_> = exported.iter().cloned().chain(saved).collect();
    let size: usize = keyed.iter().map(|(file, _)| file.content.len()).sum();
    ensure!(
        values.len() <= MAX_SECRETS && size <= DISGUISE_BYTES,
        "over {MAX_SECRETS} keys were found, or .env files of over {DISGUISE_BYTES} bytes have \
         them. Move keys out with `vaultsudo secret add`, or pass --keep NAME"
    );
    let mut known = StandIns::ask(values)?;
    let stand_ins = known.0.iter().map(|(_, stand_in)| stand_in.clone());
    let stand_ins: Vec<_> =
        stand_ins.chain(stored.iter().flat_map(|it| it.stand_in.clone())).collect();
    // A stand-in that an earlier session saved is no key of its own.
    let is_real = |value: &Value| !stand_ins.iter().any(|it| it == value.expose());
    known.0.retain(|(value, _)| is_real(value));
    let mut disguises = Vec::new();
    for (file, mut keys) in keyed {
        keys.retain(|key| is_real(&key.value));
        if !keys.is_empty() {
            let disguise = disguise(file, &keys, &known)?;
            notes.insert(format!("{} shows stand-ins for its keys.", disguise.path));
            disguises.push(disguise);
            secrets.extend(keys.into_iter().filter_map(|key| key.brought));
        }
    }

    env.retain(|(name, _)| !dropped.contains(&text(name)));
    let values = env.iter_mut().filter(|(name, _)| !keep.contains(&text(name).as_str()));
    // An agent can write a `.env`, so what one calls a key must not rewrite the next command.
    known.0.retain(|(value, _)| exported.contains(value));
    values.map(|(_, value)| value).chain(argv).for_each(|text| known.replace(text));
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
    let leftovers = Leftovers { workspace: workspace.map(Into::into), cwd: cwd.into(), stand_ins };
    let exported = variables.iter().map(|(name, value)| (&**name, &**value));
    let models = super::models::named(exported.chain(files.iter().flat_map(|it| it.settings())));
    Ok(Brokered { secrets, disguises, leftovers, models })
}

impl StandIns {
    fn ask(mut values: Vec<Value>) -> Result<Self> {
        if values.is_empty() {
            return Ok(Self(Vec::new()));
        }
        values.sort_by_key(|value| std::cmp::Reverse(value.expose().len()));
        let (_, stand_ins) = stand_ins(values.clone())?;
        ensure!(stand_ins.len() == values.len(), daemon::mismatch());
        Ok(Self(values.into_iter().zip(stand_ins).collect()))
    }

    fn of(&self, value: &Value) -> &str {
        &self.0.iter().find(|(own, _)| own == value).expect("each key was asked about").1
    }

    /// Puts a stand-in for each copy of a key, under whatever name.
    fn replace(&self, text: &mut Bytes) {
        for (value, stand_in) in &self.0 {
            overwrite(&mut text.0, value.expose().as_bytes(), stand_in.as_bytes());
        }
    }
}

impl Leftovers {
    pub fn tell(&self) {
        let Some(top) = self.workspace.as_ref().filter(|_| !self.stand_ins.is_empty()) else {
            return;
        };
        // What stops this search also stops the next launch, which says why.
        for file in files::find(top, &self.cwd, &mut BTreeSet::new()).unwrap_or_default() {
            if self.stand_ins.iter().any(|stand_in| file.has(stand_in)) {
                tell(&printable(&format!(
                    "{} has a stand-in, which works only in a session. Put the real key there, or \
                     remove that line.",
                    Bytes::from(file.path)
                )));
            }
        }
    }
}

fn stand_ins(values: Vec<Value>) -> Result<(Vec<Stored>, Vec<String>)> {
    match Call::new(&Command::StandIns(values))?.reply()? {
        Reply::StandIns { stored, stand_ins } => Ok((stored, stand_ins)),
        _ => Err(daemon::mismatch()),
    }
}
