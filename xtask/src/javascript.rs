//! Lints and type-checks the JavaScript, with the tools at the versions in `xtask/javascript`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use crate::cargo::{target, workspace};
use crate::command::Run;
use crate::setup;

/// TypeScript's `lib` and `types`.
type Platform = (&'static [&'static str], &'static [&'static str]);

const NODE: Platform = (&["es2022"], &["node"]);
const BROWSER: Platform = (&["es2023", "dom", "dom.iterable"], &[]);
/// Folders that one run of tsc checks together.
const FOLDERS: &[(&[&str], Platform)] = &[
    (&["clients/javascript", "tests/ciba", "tests/mcp"], NODE),
    (&["vaultsudo-web/page"], BROWSER),
];

pub fn lint() -> Result<()> {
    setup::packages(&["nodejs", "npm"])?;
    let (source, tools) = (workspace().join("xtask/javascript"), target()?.join("javascript-lint"));
    install(&source, &tools)?;
    let run = |program: &str| {
        let mut command = Command::new(tools.join("node_modules/.bin").join(program));
        command.current_dir(workspace());
        command
    };
    // Beside the packages that it imports.
    let settings = tools.join("eslint.config.mjs");
    fs::copy(source.join("eslint.config.mjs"), &settings)?;
    let all = FOLDERS.iter().flat_map(|(folders, _)| *folders);
    run("eslint").args(["--max-warnings=0", "--config"]).arg(settings).args(all).run()?;
    for (folders, (lib, types)) in FOLDERS {
        let options = json!({
            "checkJs": true, "strict": true, "noEmit": true, "skipLibCheck": true,
            "target": "es2022", "module": "esnext", "moduleResolution": "bundler",
            "lib": lib, "types": types,
        });
        let include: Vec<PathBuf> = folders.iter().map(|it| workspace().join(it)).collect();
        let project = tools.join("tsconfig.json");
        fs::write(&project, json!({"compilerOptions": options, "include": include}).to_string())?;
        run("tsc").arg("--project").arg(project).run()?;
    }
    Ok(())
}

/// Fills `folder` with the packages that `source` pins, again whenever the pins change.
pub fn install(source: &Path, folder: &Path) -> Result<()> {
    let (pins, stamp) = (fs::read(source.join("package-lock.json"))?, folder.join("installed"));
    if fs::read(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(());
    }
    eprintln!("xtask: installing the packages in {}", source.display());
    fs::create_dir_all(folder)?;
    for name in ["package.json", "package-lock.json"] {
        fs::copy(source.join(name), folder.join(name))?;
    }
    Command::new("npm")
        .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"])
        .current_dir(folder)
        .run()
        .context("cannot install them from npm")?;
    Ok(fs::write(stamp, pins)?)
}
