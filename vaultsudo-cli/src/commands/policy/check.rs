//! `policy check`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::session::Places;
use vaultsudo_policy::shelf::{PROJECT_FILE, USER_FOLDER};
use vaultsudo_policy::{Error, MAX_BYTES, Shelf, Source, lint, load, loosens, read_lower};

use super::{Here, base, places, read_signed, resolve};
use crate::commands::{Format, output};

#[derive(clap::Args)]
pub struct Options {
    /// Check these files, or one folder as a policy.d, with the built-in rules alone [default:
    /// every layer of this workspace]
    files: Vec<PathBuf>,
    /// The folder must be signed with a key in DIR [default: this machine's signers.d, if any]
    #[arg(long, value_name = "DIR")]
    signers: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Finding {
    level: &'static str,
    message: String,
}

/// Each layer's rules, or its first error.
type Layers = [Result<Vec<Rule>, Error>; 3];

pub fn run(options: &Options) -> Result<()> {
    let (home, workspace) = options.here.folders()?;
    // With no workspace, the rules on one would go unchecked.
    let workspace = workspace.unwrap_or_else(|| "/{workspace}".into());
    let places = places(home, Some(workspace))?;
    let mut signed = String::new();
    let (layers, untrusted) = match (&options.files[..], &options.signers) {
        ([folder], signers) if folder.is_dir() => {
            let rules =
                read_signed(folder, &choose(signers.as_deref())?).and_then(|(files, by)| {
                    signed.extend(by.map(|release| format!(" They were {release}.")));
                    load(&files)
                });
            ([rules, Ok(Vec::new()), Ok(Vec::new())], false)
        }
        (_, Some(_)) => bail!("--signers checks a whole folder: name one, and no files"),
        ([], None) => installed(&places),
        (files, None) => (given(files)?, false),
    };

    let mut errors = Vec::new();
    let layers = layers.into_iter().filter_map(|it| it.map_err(|error| errors.push(error)).ok());
    let rules: Vec<Rule> = layers.flatten().collect();
    let mut warnings: Vec<_> =
        lint(&rules, &places, resolve)?.iter().map(Error::to_string).collect();
    if untrusted {
        let cause = "what it loosens is ignored until you run `vaultsudo policy trust`";
        warnings.push(format!("{PROJECT_FILE}: {cause}"));
    }

    let counts = (errors.len(), warnings.len());
    let errors = errors.iter().map(|it| Finding { level: "error", message: it.to_string() });
    let warnings = warnings.into_iter().map(|message| Finding { level: "warning", message });
    let written =
        rules.iter().filter(|it| it.layer() != Layer::BuiltIn && it.sentinel.is_none()).count();
    let sound = format!("No problem in {written} rule(s) beside the built-in ones.{signed}");
    let text = |it: &Finding| format!("{}: {}\n", it.level, it.message);
    output::list(options.format, errors.chain(warnings).map(Ok), text, &sound)?;
    let passes = counts.0 == 0 && !(options.strict && counts.1 > 0);
    ensure!(passes, "the policy has {} error(s) and {} warning(s)", counts.0, counts.1);
    Ok(())
}

/// Only this machine's own folder of signers may be absent.
fn choose(signers: Option<&Path>) -> Result<PathBuf> {
    let Some(signers) = signers else { return Ok(Layout::from_env().signers()) };
    ensure!(signers.is_dir(), "{} is not a folder of signers' keys", Bytes::from(signers));
    Ok(signers.into())
}

/// Also says whether the project's file wants trust that it lacks.
fn installed(places: &Places) -> (Layers, bool) {
    let shelf = Shelf::read(&Local, places);
    let is_trusted = shelf.is_trusted();
    let user = shelf.user.and_then(|files| read_lower(Layer::User, &files));
    let project = shelf.project.and_then(|file| read_lower(Layer::Project, file.as_slice()));
    let untrusted = !is_trusted && project.iter().flatten().any(loosens);
    ([base(), user, project], untrusted)
}

/// A file counts as the administrator's unless its name or folder says otherwise.
fn given(paths: &[PathBuf]) -> Result<Layers> {
    let [mut admin, mut user, mut project] = [const { Vec::new() }; 3];
    for path in paths {
        let name = Bytes::from(path.as_path()).to_string();
        let bytes =
            Local.read(path, MAX_BYTES + 1).with_context(|| format!("cannot read {name}"))?;
        let is_users = |path: &Path| path.ancestors().any(|up| up.ends_with(USER_FOLDER));
        let layer = match std::path::absolute(path)? {
            path if path.ends_with(PROJECT_FILE) => &mut project,
            path if is_users(&path) => &mut user,
            _ => &mut admin,
        };
        layer.push(Source { name, bytes });
    }
    Ok([load(&admin), read_lower(Layer::User, &user), read_lower(Layer::Project, &project)])
}
