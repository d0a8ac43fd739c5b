//! `vaultsudo-run`: asks the daemon for a session, and stands in for its command outside.

pub(crate) mod broker;
mod browser;
pub mod elevate;
mod hotkey;
mod keys;
mod logins;
mod models;
mod modes;
mod monitor;
mod observe;
pub(crate) mod profile;
mod proxies;
mod remotes;
mod requests;
mod streams;
mod terminal;
mod trust;
pub(crate) mod workspace;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{ExitCode, exit};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::fs::Mode;
use vaultsudo_common::Bytes;
use vaultsudo_common::client::{Command, Launch, abridge};
use vaultsudo_common::control::Start;
use vaultsudo_common::disk::Local;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::text::printable;

use self::broker::{Brokered, Setting};
use self::browser::Browser;
use self::monitor::{End, Monitor};
use self::streams::Streams;
pub(crate) use self::streams::write_all;
use crate::daemon::{self, Call, Launched};
use crate::signals::Signals;
use crate::{commands, queue, sys};

/// The status for a failure of our own, as with `env` and `timeout`.
const FAILED: i32 = 125;
const KILLED: i32 = 128 + libc::SIGKILL;

/// Run a command so that whatever it does outside its workspace waits for your approval.
#[derive(Parser)]
#[command(name = "vaultsudo-run", version)]
pub(crate) struct Options {
    /// The agent's profile, or `none` [default: chosen from the command's name]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Limit the agent to the tools of this scope of your policy
    #[arg(long, value_name = "NAME")]
    scope: Option<String>,
    /// The folder that the command may change freely [default: this repository, or this folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// How long a call waits for an answer before it fails
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = timeout_ms)]
    timeout: u64,
    /// Record what would ask and let it go ahead. `never` rules still hold
    #[arg(long)]
    observe: bool,
    /// Give the session the real value of this variable, though it is a secret [also: VAULTSUDO_KEEP]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    keep: Vec<String>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main() -> ExitCode {
    if env::args_os().next().is_some_and(|name| name == queue::APPROVER) {
        return commands::approve();
    }
    let options = Options::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        exit(if error.use_stderr() { FAILED } else { 0 })
    });
    let (status, message) = match run(options) {
        Ok(End::Exited(status)) => exit(status),
        Ok(End::Killed(signal) | End::Abandoned(signal)) => sys::die_by(signal),
        Ok(End::Failed(cause)) => (FAILED, format!("the session was ended: {}", printable(&cause))),
        Ok(End::Vanished) => (
            KILLED,
            "the session was ended: it was killed, or lost one of its walls. \
             See `vaultsudo audit log`."
                .into(),
        ),
        Err(error) => (FAILED, format!("{error:#}")),
    };
    tell(&message);
    exit(status)
}

fn run(options: Options) -> Result<End> {
    let cwd = env::current_dir().context("cannot find the current folder; `cd` to another")?;
    let home = workspace::home()?;
    let workspace = workspace::choose(options.workspace.as_deref(), &cwd, &home)?;
    if workspace.is_none() {
        tell(&format!(
            "{} is too wide to be a workspace, so every change will ask. \
             Start in a project's folder, or pass --workspace.",
            Bytes::from(cwd.as_path())
        ));
    }
    if let Some(name) = &options.scope {
        commands::scope::check(name, &home, workspace.as_deref())?;
    }
    let mut argv: Vec<Bytes> = options.command.into_iter().map(Bytes::from).collect();
    let profile = profile::choose(options.profile.as_deref(), &argv)?;
    if let Some(profile) = &profile {
        profile::make_folders(profile, &home);
        profile.add_options(&mut argv);
    }
    logins::make_folders(&home);
    let browser = Browser::find(workspace.as_deref());
    let mut env = profile::environment(profile.as_ref());
    let setting = Setting {
        keep: &options.keep,
        profile: profile.as_ref().map(|profile| profile.name),
        workspace: workspace.as_deref(),
        cwd: &cwd,
    };
    let Brokered { secrets, disguises, leftovers, models } =
        broker::arrange(&mut env, &mut argv, setting)?;
    if browser.is_some() {
        browser::stand_in(&mut env);
    }
    let keys = keys::Keys::arrange(&mut env, &home, workspace.as_deref())?;
    elevate::stand_in(&mut env);
    let git = vaultsudo_git::Config::read(&Local, &home, workspace.as_deref().unwrap_or(&home));
    let bundles = std::path::absolute(Layout::from_env().trust())?;
    let trust = trust::establish(&mut env, &bundles, git.authorities())?;
    let streams = Streams::inspect().context("cannot prepare the standard streams")?;

    // Nothing reads the control channel unless the launch succeeds, so `Start` waits until it has.
    let Launched { session, control, requests } = daemon::launch(Launch {
        command: abridge(&argv),
        workspace: workspace.map(Bytes::from),
        home: home.into(),
        profile: profile.as_ref().map(|profile| profile.name.into()),
        scope: options.scope,
        timeout_ms: options.timeout,
        proxies: proxies::named(),
        models,
        trust,
        secrets,
        disguises,
        drill: false,
        observe: options.observe,
    })?;
    if session.untrusted_rules > 0 {
        tell(
            "what .vaultsudo.toml loosens is ignored until you review it with \
             `vaultsudo policy trust`.",
        );
    }
    let _observation = session.observe.then(|| observe::Observation::begin(&session.id));
    // Before the first thread, which inherits the mask.
    let signals = Signals::catch().context("cannot catch signals")?;
    let layout = streams.layout();
    let start = Start {
        argv,
        env,
        cwd: cwd.into(),
        umask: umask(),
        ignored: signals.ignored(),
        streams: layout,
        terminal: streams.has_terminal(),
    };
    let (keys, remotes) = keys.map(|keys| keys.attend(&git)).transpose()?.unzip();
    let terminal = monitor::begin(&control, &start, &streams, keys.map(Into::into))?;
    let frozen = Arc::<AtomicBool>::default();
    let notices =
        requests::announce(requests, session.id.clone(), layout, browser, frozen.clone())?;
    let monitor = Monitor {
        control,
        signals,
        terminal,
        notices,
        session: session.id,
        frozen,
        abandoned: None,
    };
    let end = see_through(monitor, streams);
    if end.as_ref().is_ok_and(|end| !matches!(end, End::Abandoned(_))) {
        _ = remotes.flatten().map(remotes::Watch::end);
    }
    leftovers.tell();
    end
}

fn see_through(monitor: Monitor, streams: Streams) -> Result<End> {
    let relays = streams.relay().context("cannot relay the standard streams")?;
    let session = monitor.session.clone();
    let end = monitor.run()?;
    if let End::Abandoned(_) = end {
        // A daemon that is down ends it on its return. Until then its output never closes.
        let _ = Call::new(&Command::Kill { session }).and_then(|call| call.done());
        return Ok(end);
    }
    let changes = commands::undo::exit_line(&session);
    let relayed = relays.finish();
    changes.inspect(|line| tell(line));
    match (end, relayed) {
        // The command could not know that its output was lost.
        (End::Exited(0), Err(error)) => Err(error),
        (end, relayed) => {
            relayed.unwrap_or_else(|error| tell(&format!("{error:#}")));
            Ok(end)
        }
    }
}

fn tell(message: &str) {
    let _ = io::stderr().write_all(format!("vaultsudo-run: {message}\n").as_bytes());
}

pub(crate) fn timeout_ms(text: &str) -> Result<u64> {
    let timeout = humantime::parse_duration(text)?;
    ensure!(timeout >= Duration::from_millis(1), "nobody can answer in no time; try 90s or 5m");
    Ok(timeout.as_millis().try_into().unwrap_or(u64::MAX))
}

fn umask() -> u32 {
    let mask = rustix::process::umask(Mode::empty());
    rustix::process::umask(mask);
    mask.bits()
}

#[cfg(test)]
mod tests {
    use vaultsudo_common::client::COMMAND_BYTES;

    use super::*;

    #[test]
    fn options_after_the_program_are_the_programs() {
        let options = Options::parse_from(["", "--timeout", "2m", "ls", "--timeout", "--", "-l"]);
        assert_eq!(options.timeout, 120_000);
        assert_eq!(options.command, ["ls", "--timeout", "--", "-l"]);
    }

    #[test]
    fn a_long_command_is_cut_for_the_record() {
        let long = abridge(&["echo".into(), Bytes(vec![b'x'; 9000]), "more".into()]);
        assert_eq!(long, ["echo".into(), Bytes(vec![b'x'; COMMAND_BYTES - 6])]);
        assert_eq!(abridge(&vec![Bytes::default(); 100_000]).len(), COMMAND_BYTES);
    }
}
