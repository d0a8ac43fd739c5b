//! What a command's question must also say, so that one intent is one question.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use vaultsudo_common::action::Rider;
use vaultsudo_common::disk::{Disk, optional};
use vaultsudo_common::{Action, Bytes, Digest};

use super::intent::of;
use super::reading::Reading;

/// What Terraform and OpenTofu load from a module's folder. The lock file pins the providers.
const ENDINGS: [&str; 7] =
    [".tf", ".tf.json", ".tofu", ".tofu.json", ".tfvars", ".tfvars.json", ".terraform.lock.hcl"];
/// `init` lists every module's folder here, and a plan loads no other.
const MODULES: &str = ".terraform/modules/modules.json";
/// The chosen backend and workspace, which decide whose infrastructure is planned.
const TARGET: [&str; 2] = [".terraform/terraform.tfstate", ".terraform/environment"];
/// A larger configuration gets no hash, so each plan of it asks.
const MAX_BYTES: usize = 16 << 20;
const MAX_MODULES: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Module>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Module {
    dir: PathBuf,
}

/// Gives a `Run` the rider that its tool's grammar calls for, if any.
pub fn attach(run: &mut Action, disk: &impl Disk) {
    let readings = of(run);
    let (Action::Run { cwd, rider, .. }, Some(first)) = (run, readings.first()) else { return };
    if readings.iter().all(|reading| reading.grammar().engine) {
        *rider = Some(Rider::Engine);
    } else if readings.iter().all(|reading| reading.table.is_some_and(|verb| verb.plans)) {
        *rider = configuration(first, cwd.as_path(), disk).ok().map(Rider::Configuration);
    }
}

/// Whether both plan one configuration, with the same program and variables. The variables are not
/// in the hash, which is recorded and would let a reader guess at a password among them.
pub fn plans_again(approved: &Action, next: &Action) -> bool {
    let key = |action: &Action| {
        let Action::Run { program, rider: Some(Rider::Configuration(hash)), .. } = action else {
            return None;
        };
        let variables = Vec::from_iter(values(of(action).first()?, "-var").map(String::from));
        Some((program.clone(), *hash, variables))
    };
    key(next).is_some_and(|next| key(approved) == Some(next))
}

fn configuration(plan: &Reading, cwd: &Path, disk: &impl Disk) -> io::Result<Digest> {
    let root = disk.resolve(&cwd.join(values(plan, "-chdir").last().unwrap_or(".")))?;
    let manifest: Manifest = match optional(disk.read(&root.join(MODULES), MAX_BYTES))? {
        Some(text) => serde_json::from_slice(&text)?,
        None => Manifest::default(),
    };
    let mut folders: BTreeSet<_> = manifest.modules.iter().map(|it| root.join(&it.dir)).collect();
    folders.insert(root.clone());
    if folders.len() > MAX_MODULES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }

    let named = TARGET.into_iter().chain(values(plan, "-var-file"));
    let mut files: Vec<_> = named.map(|name| root.join(name)).collect();
    for folder in folders {
        let mut names = optional(disk.list(&folder))?.unwrap_or_default();
        names.retain(|name| ENDINGS.iter().any(|ending| name.0.ends_with(ending.as_bytes())));
        names.sort();
        files.extend(names.iter().map(|name| folder.join(name.as_path())));
    }

    let (mut room, mut hashes) = (MAX_BYTES, Vec::new());
    for file in files {
        let content = optional(disk.read(&file, room + 1))?;
        let length = content.as_ref().map_or(0, Vec::len);
        room = room.checked_sub(length).ok_or(io::ErrorKind::FileTooLarge)?;
        hashes.push((Bytes::from(file), content.as_deref().map(Digest::of)));
    }
    Ok(Digest::of(&serde_json::to_vec(&hashes)?))
}

fn values<'a>(reading: &'a Reading, flag: &'a str) -> impl Iterator<Item = &'a str> {
    reading.flags.iter().filter(move |it| it.name == flag).filter_map(|it| it.value.as_deref())
}
