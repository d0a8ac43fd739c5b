//! `cargo xtask package`. Each format wraps what [`install::files`] lays out.

mod deb;
mod notices;
mod rpm;
mod tarball;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use vaultsudo_common::layout::PROGRAMS;

use crate::command::Run;
use crate::install::{self, Prefix};
use crate::{cargo, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "sudo for AI agents";
const DESCRIPTION: &str = include_str!("../../packaging/description");
const MAINTAINER: &str = "The VaultSudo contributors <packages@vaultsudo.example>";
const NOTICES: &str = "THIRD-PARTY.txt";

#[derive(clap::Args)]
pub struct Options {
    /// [default: all three]
    formats: Vec<Format>,
    /// Take the programs from this folder, and build nothing
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// Write the packages here [default: target/packages]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Raise this to package the same version again, so that it counts as an upgrade
    #[arg(long, value_name = "N", default_value_t = 1)]
    revision: u32,
    /// Whom the packages name
    #[arg(long, value_name = "NAME <ADDRESS>", default_value = MAINTAINER, value_parser = person)]
    maintainer: String,
    /// For a trial: compress lightly, and leave out the dependencies' licences
    #[arg(long)]
    quick: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Deb,
    Rpm,
    Tar,
}

/// Makes the package in the draft's scratch folder.
type Wrap = fn(&Draft) -> Result<PathBuf>;

fn person(text: &str) -> Result<String> {
    let is_plain = !text.contains(|c: char| c.is_control() || c == '%');
    let is_whole = text.contains(" <") && text.contains('@') && text.ends_with('>');
    ensure!(is_plain && is_whole, "write it as `Kim Lee <kim@example.com>`");
    Ok(text.into())
}

/// Prints the path of each package.
pub fn package(options: &Options) -> Result<()> {
    let formats = match options.formats.as_slice() {
        [] => Format::value_variants(),
        named => named,
    };
    let built = options.programs.clone().map_or_else(|| cargo::build(&[]), Ok)?;
    let out = options.out.clone().unwrap_or(cargo::target()?.join("packages"));
    install::folder(&out)?;
    let out = std::path::absolute(out)?;
    let notices = (!options.quick).then(notices::gather).transpose()?;

    for format in formats {
        let (tools, prefix, wrap): (&[&str], _, Wrap) = match format {
            Format::Deb => (&["binutils", "dpkg-dev"], Prefix::Usr, deb::wrap),
            Format::Rpm => (&["binutils", "rpm"], Prefix::Usr, rpm::wrap),
            Format::Tar => (&["binutils"], Prefix::Local, tarball::wrap),
        };
        setup::packages(tools)?;
        // Beside the result, so that a package appears whole or not at all.
        let scratch = tempfile::tempdir_in(&out)?;
        let draft = Draft { options, prefix, scratch: scratch.path() };
        draft.stage(&built, notices.as_deref())?;
        let wrapped = wrap(&draft)?;
        let package = out.join(wrapped.file_name().expect("it is a file"));
        fs::rename(wrapped, &package)?;
        println!("{}", package.display());
    }
    Ok(())
}

/// A package in the making.
struct Draft<'a> {
    options: &'a Options,
    prefix: Prefix,
    scratch: &'a Path,
}

impl Draft<'_> {
    /// What will be `/`.
    fn top(&self) -> PathBuf {
        self.scratch.join("files")
    }

    /// `path` is beneath the prefix.
    fn at(&self, path: &str) -> PathBuf {
        self.top().join(self.prefix.path()).join(path)
    }

    fn stage(&self, built: &Path, notices: Option<&str>) -> Result<()> {
        install::files(built, &self.top(), self.prefix)?;
        Command::new("strip").args(PROGRAMS).current_dir(self.at("libexec/vaultsudo")).run()?;
        if self.prefix == Prefix::Usr {
            compress(&self.at("share/man"))?;
        }
        notices.map_or(Ok(()), |text| write(&self.at(install::DOCS).join(NOTICES), text, 0o644))
    }

    /// Fills in a file of packaging/: `own` first, then what all formats share.
    fn fill(&self, template: &str, own: &[(&str, &str)]) -> String {
        let revision = self.options.revision.to_string();
        let shared = [
            ("VERSION", VERSION),
            ("REVISION", &revision),
            ("SUMMARY", SUMMARY),
            ("DESCRIPTION", DESCRIPTION),
            ("AFTER_INSTALL", install::AFTER_INSTALL),
            ("BEFORE_REMOVE", include_str!("../../packaging/before-remove.sh")),
            ("AFTER_REMOVE", include_str!("../../packaging/after-remove.sh")),
            ("MAINTAINER", &self.options.maintainer),
        ];
        own.iter().chain(&shared).fold(template.into(), |text, (name, value)| {
            text.replace(&format!("@{name}@"), value.trim_end())
        })
    }
}

/// Replaces a file, or each one in a folder, with its `.gz`.
fn compress(path: &Path) -> Result<()> {
    Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(path).run()
}

fn write(path: &Path, text: &str, mode: u32) -> Result<()> {
    install::folder(path.parent().expect("it is in a folder"))?;
    fs::write(path, text)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot write {}", path.display()))
}
