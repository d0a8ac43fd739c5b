//! The real agents and package managers that the tests run, at the versions in `tests/tools`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::Mode;

use crate::cargo::{cargo, target, workspace};
use crate::command::{Run, on_path};

const PINS: [&str; 3] = ["package.json", "package-lock.json", "requirements.txt"];
/// The tests' users can reach this one, unlike a Python in somebody's home folder.
pub const PYTHON: &str = "/usr/bin/python3";
const PJDFSTEST: &str = "pjdfstest@0.2.2";

/// Returns their folder.
pub fn install() -> Result<PathBuf> {
    // The tests run them as other users.
    rustix::process::umask(Mode::from(0o022));
    let folder = install_pinned()?;
    crate::servers::install()?;
    install_libraries("sdks")?;
    install_libraries("receivers")?;
    // A kubectl from its makers would clash with Debian's.
    if on_path("kubectl").is_none() {
        crate::setup::packages(&["kubernetes-client"])?;
    }
    for name in ["ciba", "mcp"] {
        crate::javascript::install(&workspace().join("tests").join(name), &folder.join(name))?;
    }
    // With that version in place, cargo does nothing and needs no network.
    let install = ["install", "--quiet", "--locked", "--debug", PJDFSTEST, "--root"];
    cargo().args(install).arg(&folder).run().context("cannot install pjdfstest")?;
    Ok(folder)
}

/// Makes a Python environment from `tests/NAME/requirements.txt`, again whenever that changes.
pub fn install_libraries(name: &str) -> Result<()> {
    let (tools, pins) = (target()?.join("tools"), format!("tests/{name}/requirements.txt"));
    let (folder, pins) = (tools.join(name), workspace().join(pins));
    let stamp = folder.join("installed");
    if fs::read(&stamp).ok() == Some(fs::read(&pins)?) {
        return Ok(());
    }
    eprintln!("xtask: installing the {name} that the tests run");
    let uv = || Command::new(tools.join("python/bin/uv"));
    uv().args(["venv", "--quiet", "--clear", "--relocatable", "--python", PYTHON])
        .arg(&folder)
        .run()?;
    uv().args(["pip", "install", "--quiet", "--link-mode=copy", "--python"])
        .arg(folder.join("bin/python"))
        .arg("--requirement")
        .arg(&pins)
        .run()
        .with_context(|| format!("cannot install the {name} from PyPI"))?;
    Ok(fs::copy(pins, stamp).map(drop)?)
}

/// The folder is filled again whenever the pins change.
fn install_pinned() -> Result<PathBuf> {
    let (source, folder) = (workspace().join("tests/tools"), target()?.join("tools"));
    let pins = PINS.iter().map(|name| fs::read_to_string(source.join(name)));
    let pins = pins.collect::<Result<String, _>>()?;
    let stamp = folder.join("installed");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(folder);
    }
    eprintln!("xtask: installing the agents and tools that the tests run (about 2 GB)");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    for name in PINS {
        fs::write(folder.join(name), fs::read(source.join(name))?)?;
    }
    from_npm(&folder).context("cannot install the tools from npm")?;
    from_pypi(&folder)
        .context("cannot install the tools from PyPI; aider needs Python 3.10 to 3.12")?;
    fs::write(stamp, pins)?;
    Ok(folder)
}

fn from_npm(folder: &Path) -> Result<()> {
    let node = Command::new("node").args(["--print", "parseInt(process.versions.node)"]).read()?;
    ensure!(node.parse::<u32>()? >= 20, "Gemini CLI needs Node 20 or later, and this is {node}");
    let npm = |arguments: &[&str]| Command::new("npm").args(arguments).current_dir(folder).run();
    npm(&["ci", "--ignore-scripts", "--no-audit", "--no-fund"])?;
    // Only these need their scripts, which put the program for this processor in place.
    npm(&["rebuild", "@anthropic-ai/claude-code", "opencode-ai", "pnpm"])
}

fn from_pypi(folder: &Path) -> Result<()> {
    let run = |program: &Path, arguments: &[&str]| {
        Command::new(program).args(arguments).current_dir(folder).run()
    };
    // uv makes an environment that still works where the tests mount it.
    let installer = tempfile::tempdir_in(folder)?;
    let [pip, uv] = ["bin/pip", "bin/uv"].map(|name| installer.path().join(name));
    Command::new(PYTHON).args(["-m", "venv"]).arg(installer.path()).run()?;
    run(&pip, &["install", "--quiet", "--constraint", "requirements.txt", "uv"])?;
    run(&uv, &["venv", "--quiet", "--relocatable", "--python", PYTHON, "python"])?;
    // The tests cannot write there, so Python would compile aider's libraries at every start.
    let options =
        ["--quiet", "--compile-bytecode", "--link-mode=copy", "--python=python/bin/python"];
    run(&uv, &[&["pip", "install", "--requirement", "requirements.txt"], &options[..]].concat())
}
