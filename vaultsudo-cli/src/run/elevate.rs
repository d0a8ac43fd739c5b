//! A session's `sudo` and credential tools: asks the daemon to run the command in a sibling session,
//! and stands in for it. This is the agent's own process, so nothing rests on what it does.

pub mod sudo;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::exit;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use rustix::thread::CapabilitySet;
use vaultsudo_common::Bytes;
use vaultsudo_common::client::Command;
use vaultsudo_common::control::Start;
use vaultsudo_common::disk::Local;
use vaultsudo_common::elevation::{DIVERTED, Elevation, Rights, SUDO, Wish, variable};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::text::printable;
use vaultsudo_policy::elevation::{is_carried, tool};

use super::monitor::{self, End, Monitor};
use super::streams::Streams;
use crate::commands::browse::lineage;
use crate::daemon::Call;
use crate::signals::Signals;
use crate::sys;

/// Has a search of `PATH` find `sudo` on a machine that has none.
pub fn stand_in(variables: &mut [(Bytes, Bytes)]) {
    let folder = std::path::absolute(Layout::from_env().missing_programs());
    let Some(folder) = folder.ok().filter(|_| !Path::new("/usr/bin/sudo").exists()) else { return };
    for (_, path) in variables.iter_mut().filter(|(name, _)| name.0 == b"PATH") {
        path.0.extend([b":", folder.as_os_str().as_bytes()].concat());
    }
}

/// For `policy explain`: what the daemon would be asked, going by the words alone.
pub fn foresee(argv: Vec<Bytes>, home: &Path, cwd: &Path) -> Option<Elevation> {
    let (rights, argv, is_read) = if argv[0].as_path().ends_with(SUDO) {
        let sudo::Line { user: name, argv, .. } = sudo::parse(argv[1..].to_vec(), &[]).ok()??;
        // The ruling is the same for every user.
        (Rights::User { name, uid: 0, system_secrets: false }, argv, false)
    } else {
        let ((name, tool), env) = (tool(&argv[0])?, environment());
        let used = tool.read(&argv);
        let is_lent =
            tool.is_set_up(home, &Local) && !tool.is_served_by(&env) && used.needs_credential();
        let env: Vec<_> = env.into_iter().filter(|it| is_carried(it, Some(tool))).collect();
        let is_read = used.only_reads() && used.exposure(&env).is_none();
        (is_lent.then(|| Rights::Credential { tool: name.into() })?, argv, is_read)
    };
    let (program, (content, env, named)) = (argv[0].clone(), Default::default());
    Some(Elevation { rights, program, content, argv, cwd: cwd.into(), env, named, is_read })
}

/// Ends as the command did, or with 1, as `sudo` does, if it did not run.
pub fn main(name: &str) -> ! {
    let arguments: Vec<Bytes> = env::args_os().skip(1).map(Bytes::from).collect();
    let end = if name == SUDO { as_user(arguments) } else { with_credential(name, arguments) };
    let cause = match end {
        Ok(End::Exited(status)) => exit(status),
        Ok(End::Killed(signal) | End::Abandoned(signal)) => sys::die_by(signal),
        Ok(End::Failed(cause)) => format!("the command was ended: {}", printable(&cause)),
        Ok(End::Vanished) => "the command was killed. See `vaultsudo audit log`.".into(),
        Err(error) => format!("{error:#}"),
    };
    let _ = writeln!(io::stderr(), "vaultsudo: {name}: {cause}");
    exit(1)
}

fn as_user(arguments: Vec<Bytes>) -> Result<End> {
    let Some(line) = sudo::parse(arguments, &environment())? else {
        let _ = io::stdout().write_all(sudo::USAGE.as_bytes());
        return Ok(End::Exited(0));
    };
    // A script that root runs may say `sudo` again, and has all that it could be given.
    let is_elevated = rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SETUID);
    if is_elevated && line.user == "root" {
        let mut command = std::process::Command::new(line.argv[0].as_os_str());
        command.args(line.argv[1..].iter().map(Bytes::as_os_str));
        for (name, value) in line.env.iter().filter_map(variable) {
            command.env(name, Bytes::from(value).as_os_str());
        }
        bail!("cannot run {}: {}", line.argv[0], command.exec());
    }
    run(Some(line.user), line.argv, line.env, line.may_ask)
}

fn with_credential(name: &str, mut argv: Vec<Bytes>) -> Result<End> {
    let program = diverted().or_else(|| on_path(name));
    argv.insert(0, program.ok_or_else(|| anyhow!("command not found"))?);
    let tool = tool(&argv[0]).map(|(_, tool)| tool);
    let env = environment().into_iter().filter(|entry| is_carried(entry, tool)).collect();
    run(None, argv, env, true)
}

/// The program that the supervisor had this one start in place of.
fn diverted() -> Option<Bytes> {
    fs::read_dir("/proc/self/fd").ok()?.flatten().find_map(|entry| {
        let name = Bytes::from(fs::read_link(entry.path()).ok()?).0;
        let name = name.strip_prefix(b"/memfd:")?.strip_prefix(DIVERTED.as_bytes())?;
        Some(name.strip_suffix(b" (deleted)")?.into())
    })
}

/// For a parent that starts the overwritten path a second time.
fn on_path(name: &str) -> Option<Bytes> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(name)).find(|it| it.is_file()).map(Bytes::from)
}

fn environment() -> Vec<Bytes> {
    let entry = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Bytes([name.as_bytes(), b"=", value.as_bytes()].concat())
    };
    let mut all: Vec<_> = env::vars_os().map(entry).collect();
    // So that a grant does not depend on their order.
    all.sort();
    all
}

fn run(user: Option<String>, argv: Vec<Bytes>, env: Vec<Bytes>, may_ask: bool) -> Result<End> {
    let cwd = env::current_dir().context("cannot find the current folder; `cd` to another")?.into();
    let streams = Streams::inspect().context("cannot prepare the standard streams")?;
    let wish = Wish { user, argv, cwd, env, may_ask, processes: lineage() };
    let (session, control) = Call::new(&Command::Elevate(wish))?.sibling()?;

    let signals = Signals::catch().context("cannot catch signals")?;
    let start =
        Start { streams: streams.layout(), terminal: streams.has_terminal(), ..Start::default() };
    let terminal = monitor::begin(&control, &start, &streams, None)?;
    let (session, frozen) = (session.id, Default::default());
    let monitor =
        Monitor { control, signals, terminal, notices: None, session, frozen, abandoned: None };
    super::see_through(monitor, streams)
}
