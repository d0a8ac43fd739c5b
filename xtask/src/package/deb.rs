//! The .deb.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use vaultsudo_common::layout::PROGRAMS;

use super::{Draft, compress, write};
use crate::command::Run;
use crate::install::{self, DOCS};

const SCRIPTS: [(&str, &str); 3] = [
    ("postinst", include_str!("../../../packaging/deb/postinst")),
    ("prerm", include_str!("../../../packaging/deb/prerm")),
    ("postrm", include_str!("../../../packaging/deb/postrm")),
];

pub fn wrap(draft: &Draft) -> Result<PathBuf> {
    follow_debian(draft)?;
    describe(draft)?;
    let out = draft.scratch.join("out");
    install::folder(&out)?;
    let compression = if draft.options.quick { ["-Zzstd", "-z1"] } else { ["-Zxz", "-z6"] };
    let mut build = Command::new("dpkg-deb");
    build.args(compression).args(["--root-owner-group", "--build"]).arg(draft.top()).arg(&out);
    build.read()?;
    Ok(fs::read_dir(out)?.next().context("dpkg-deb wrote nothing")??.path())
}

/// Debian has its own names for some files.
fn follow_debian(draft: &Draft) -> Result<()> {
    let (docs, zsh) = (draft.at(DOCS), draft.at("share/zsh"));
    fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
    fs::rename(docs.join("LICENSE"), docs.join("copyright"))?;
    fs::rename(docs.join("CHANGELOG.md"), docs.join("changelog"))?;

    let when = env::var("SOURCE_DATE_EPOCH").map_or("now".into(), |seconds| format!("@{seconds}"));
    let date = Command::new("date").args(["--utc", "--rfc-email", "--date", &when]).read()?;
    let entry = draft.fill(include_str!("../../../packaging/deb/changelog"), &[("DATE", &date)]);
    write(&docs.join("changelog.Debian"), &entry, 0o644)?;
    compress(&docs.join("changelog"))?;
    compress(&docs.join("changelog.Debian"))?;
    let overrides = include_str!("../../../packaging/deb/lintian-overrides");
    write(&draft.at("share/lintian/overrides/vaultsudo"), overrides, 0o644)
}

fn describe(draft: &Draft) -> Result<()> {
    let in_top = |script| Command::new("sh").args(["-ec", script]).current_dir(draft.top()).read();
    let sums = in_top("find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum")?;
    let description: String = super::DESCRIPTION.lines().map(|line| format!(" {line}\n")).collect();
    let control = draft.fill(
        include_str!("../../../packaging/deb/control"),
        &[
            ("ARCHITECTURE", &Command::new("dpkg").arg("--print-architecture").read()?),
            ("SIZE", &in_top("du -sk --apparent-size . | cut -f1")?),
            ("LIBRARIES", &libraries(draft)?),
            ("DESCRIPTION", &description),
        ],
    );
    let folder = draft.top().join("DEBIAN");
    write(&folder.join("control"), &control, 0o644)?;
    write(&folder.join("md5sums"), &format!("{sums}\n"), 0o644)?;
    SCRIPTS
        .iter()
        .try_for_each(|(name, text)| write(&folder.join(name), &draft.fill(text, &[]), 0o755))
}

/// The packages that the programs link to, with their lowest versions.
fn libraries(draft: &Draft) -> Result<String> {
    // It runs only in a source package.
    write(&draft.scratch.join("debian/control"), "Source: vaultsudo\n", 0o644)?;
    let programs = PROGRAMS.map(|name| draft.at("libexec/vaultsudo").join(name));
    let mut find = Command::new("dpkg-shlibdeps");
    let found = find.arg("-O").args(programs).current_dir(draft.scratch).read()?;
    Ok(found.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps named no library")?.into())
}
