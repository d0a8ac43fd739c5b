//! The .rpm. rpmbuild finds the libraries that it requires.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{Draft, VERSION, write};
use crate::command::Run;

pub fn wrap(draft: &Draft) -> Result<PathBuf> {
    // The folders with another name are the system's.
    let mut find = Command::new("find");
    find.args([".", "!", "-type", "d", "-printf", "/%P\\n"]);
    find.args(["-o", "-path", "*vaultsudo*", "-printf", "%%dir /%P\\n"]);
    let files = find.current_dir(draft.top()).read()?;
    let spec = draft.scratch.join("vaultsudo.spec");
    let template = include_str!("../../../packaging/vaultsudo.spec");
    write(&spec, &draft.fill(template, &[("FILES", &files)]), 0o644)?;

    let architecture = std::env::consts::ARCH;
    let name = format!("vaultsudo-{VERSION}-{}.{architecture}.rpm", draft.options.revision);
    let payload = if draft.options.quick { "w1.zstdio" } else { "w6.xzdio" };
    let mut build = Command::new("rpmbuild");
    for definition in [
        format!("_topdir {}/rpm", draft.scratch.display()),
        format!("_rpmdir {}", draft.scratch.display()),
        format!("_rpmfilename {name}"),
        format!("_binary_payload {payload}"),
        format!("staged {}", draft.top().display()),
        "_buildhost localhost".into(),
    ] {
        build.args(["--define", &definition]);
    }
    build.arg("-bb").arg(spec).read()?;
    Ok(draft.scratch.join(name))
}
