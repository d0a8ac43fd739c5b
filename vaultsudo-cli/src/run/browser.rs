//! Opens an approved page with the user's own opener, outside the session.
//!
//! The environment of a project's shell leads into the project (`.venv/bin`, `PYTHONPATH`), where
//! the agent writes. None of that may choose what runs here.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::disk::leads_into;
use vaultsudo_common::layout::{Layout, OPENER};
use vaultsudo_common::page::Page;
use vaultsudo_common::session::SCRATCH;

use crate::{outside, sys};

/// What an opener needs to find the desktop, the user's choice of browser, and a running one.
const DESKTOP: &[&str] = &[
    "HOME",
    "USER",
    "LOGNAME",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "DESKTOP_SESSION",
    "KDE_FULL_SESSION",
    "KDE_SESSION_VERSION",
    "XDG_CURRENT_DESKTOP",
    "XDG_SESSION_DESKTOP",
    "XDG_SESSION_TYPE",
    "XDG_RUNTIME_DIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_CONFIG_DIRS",
    "XDG_DATA_HOME",
    "XDG_DATA_DIRS",
    "VSCODE_IPC_HOOK_CLI",
    "WSL_DISTRO_NAME",
    "WSL_INTEROP",
];

#[derive(Clone)]
pub struct Browser {
    program: PathBuf,
    arguments: Vec<String>,
    /// `PATH`, with only the folders that no session can write.
    path: OsString,
    desktop: Vec<(&'static str, String)>,
}

impl Browser {
    /// Call it before the agent runs. With no desktop and no `$BROWSER` there is none.
    pub fn find(workspace: Option<&Path>) -> Option<Self> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let choice = match env::var("BROWSER") {
            Ok(list) if !list.is_empty() => list.split(':').next()?.to_owned(),
            _ if is_set("DISPLAY") || is_set("WAYLAND_DISPLAY") => OPENER.into(),
            _ => return None,
        };
        let zones: Vec<_> = SCRATCH.iter().map(Path::new).chain(workspace).collect();
        let is_agents = |path: &Path| leads_into(&zones, path);
        // Relative paths start at `/`, where the opener runs.
        let names_agents =
            |text: &str| paths_in(text).any(|it| is_agents(&Path::new("/").join(it)));
        let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?)
            .filter(|folder| folder.is_absolute())
            .filter_map(|folder| folder.canonicalize().ok())
            .filter(|folder| !is_agents(folder) && folder.ancestors().all(is_roots))
            .collect();
        let mut words = choice.split_whitespace();
        let name = Path::new(words.next()?);
        // An absolute name replaces the folder.
        let program = folders.iter().map(|folder| folder.join(name)).find(|it| it.is_file())?;
        let arguments: Vec<String> = words.map(Into::into).collect();
        if is_agents(&program) || arguments.iter().any(|word| names_agents(word)) {
            return None;
        }
        let desktop = DESKTOP.iter().filter_map(|&name| Some((name, env::var(name).ok()?)));
        let desktop = desktop.filter(|(_, value)| !names_agents(value)).collect();
        Some(Self { program, arguments, path: env::join_paths(folders).ok()?, desktop })
    }

    /// Waits for the opener, which may be the browser itself.
    fn open(&self, page: &Page) -> Result<()> {
        let mut command = outside::command(&self.program);
        command.args(self.arguments.iter().map(|word| word.replace("%s", page.url())));
        if !self.arguments.iter().any(|word| word.contains("%s")) {
            command.arg(page.url());
        }
        command.envs(self.desktop.iter().cloned()).env("PATH", &self.path).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        sys::unblock_signals_in(&mut command);
        let program = self.program.display();
        let status = command.status().with_context(|| format!("cannot run {program}"))?;
        ensure!(status.success(), "{program} failed ({status})");
        Ok(())
    }
}

/// Has `xdg-open` and `$BROWSER` ask, in this environment of a session.
pub fn stand_in(variables: &mut Vec<(Bytes, Bytes)>) {
    let Ok(folder) = std::path::absolute(Layout::from_env().stand_ins()) else { return };
    variables.retain(|(name, _)| name.0 != b"BROWSER");
    variables.push(("BROWSER".into(), folder.join(OPENER).into()));
    for (_, path) in variables.iter_mut().filter(|(name, _)| name.0 == b"PATH") {
        path.0 = [folder.as_os_str().as_bytes(), b":", &path.0].concat();
    }
}

/// Returns at once, since an opener may last as long as the browser does.
pub fn open(browser: Option<Browser>, page: Page) {
    let open = move || {
        let browser = browser.context("there is no desktop, and no $BROWSER outside the workspace");
        if let Err(error) = browser.and_then(|browser| browser.open(&page)) {
            // The terminal may be raw.
            super::tell(&format!("the page was not opened: {error:#}. Open it by hand.\r"));
        }
    };
    if let Err(error) = std::thread::Builder::new().spawn(open) {
        super::tell(&format!("the page was not opened: {error}\r"));
    }
}

/// What may be a path in a list, an option such as `--profile=PATH`, or a bus address.
fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    let from_slash = text.find('/').map(|start| &text[start..]);
    text.split(':').chain(text.split([':', ';', ',', '='])).chain(from_slash)
}

fn is_roots(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o002 == 0)
}
