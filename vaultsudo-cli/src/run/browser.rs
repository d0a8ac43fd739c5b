//! Opens an approved page with the user's own opener, outside the session.
//!
//! The environment of a project's shell leads into the project (`.venv/bin`, `PYTHONPATH`), where
//! the agent writes. None of that may choose what runs here.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::layout::{Layout, OPENER};
use vaultsudo_common::page::Page;
use vaultsudo_common::session::SCRATCH;

use crate::sys;

#[derive(Clone)]
pub struct Browser {
    program: PathBuf,
    arguments: Vec<String>,
    /// `PATH`, with only the folders that no session can write.
    path: OsString,
    workspace: Option<PathBuf>,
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
        let is_agents = |path: &Path| {
            SCRATCH.iter().map(Path::new).chain(workspace).any(|zone| path.starts_with(zone))
        };
        let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?)
            .filter(|folder| folder.is_absolute())
            .filter_map(|folder| folder.canonicalize().ok())
            .filter(|folder| !is_agents(folder) && folder.ancestors().all(is_roots))
            .collect();
        let mut words = choice.split_whitespace();
        let name = Path::new(words.next()?);
        // An absolute name replaces the folder.
        let program = folders.iter().map(|folder| folder.join(name)).find(|it| it.is_file())?;
        let leads_to_agent = |part: &Path| part.canonicalize().map_or(true, |it| is_agents(&it));
        if program.ancestors().any(leads_to_agent) {
            return None;
        }
        let (path, workspace) = (env::join_paths(folders).ok()?, workspace.map(Into::into));
        Some(Self { program, arguments: words.map(Into::into).collect(), path, workspace })
    }

    /// Waits for the opener, which may be the browser itself.
    fn open(&self, page: &Page) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(self.arguments.iter().map(|word| word.replace("%s", page.url())));
        if !self.arguments.iter().any(|word| word.contains("%s")) {
            command.arg(page.url());
        }
        command.env_clear().envs(env::vars_os().filter(|(_, value)| !self.names_workspace(value)));
        command.env("PATH", &self.path).current_dir("/").process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        sys::unblock_signals_in(&mut command);
        let program = self.program.display();
        let status = command.status().with_context(|| format!("cannot run {program}"))?;
        ensure!(status.success(), "{program} failed ({status})");
        Ok(())
    }

    fn names_workspace(&self, value: &OsStr) -> bool {
        let Some(workspace) = self.workspace.as_ref().map(|it| it.as_os_str().as_bytes()) else {
            return false;
        };
        value.as_bytes().windows(workspace.len()).any(|part| part == workspace)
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

fn is_roots(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o002 == 0)
}
