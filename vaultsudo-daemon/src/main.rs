//! `vaultsudod`: starts sessions, puts their questions to a person, and records the answers.
//!
//! A question comes in through [`wardens`], passes the [`gate`], and waits in [`requests`] unless
//! one of the [`grants`] covers it.
//! An answer comes through [`clients`], [`dbus`] or a [`prompt`], and [`authority`] says whether
//! it counts.

mod activity;
mod advice;
mod alarm;
mod anchor;
mod approvers;
mod arguments;
mod audit;
mod authority;
mod beacon;
mod broker;
mod browser;
mod bus;
mod cgroup;
mod ciba;
mod clients;
mod closers;
mod courier;
mod daemon;
mod dbus;
mod deputy;
mod door;
mod drill;
mod elevation;
mod folders;
mod gate;
mod grants;
mod id;
mod journal;
mod launch;
mod launcher;
mod layers;
mod limits;
mod listeners;
mod lsm;
mod peer;
mod places;
mod polkit;
mod process;
mod prompt;
mod recorder;
mod requests;
mod rulebook;
mod saving;
mod seats;
mod secrets;
mod sentinel;
mod sessions;
mod sources;
mod stand_ins;
mod status;
mod sys;
mod throttle;
mod tools;
mod undo;
mod view;
mod wardens;
mod web;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit, umask};

use crate::arguments::Arguments;
use crate::journal::Journal;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.scout {
        return view::scout().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let journal = Journal::start();
    let result = run(arguments, &journal);
    if let Err(error) = &result {
        journal.warn(format!("{error:#}"));
    }
    journal.flush();
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(arguments: Arguments, journal: &Journal) -> Result<()> {
    ensure!(
        geteuid().is_root(),
        "the daemon must run as root, to make cgroups and load eBPF. Start it with sudo."
    );
    sys::heed_nudges()?;
    umask(Mode::from_raw_mode(0o022));
    // Each held call takes two descriptors.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(daemon::run(arguments.root.as_deref(), journal.clone()));
    // A thread that is stuck on a dead file system must not keep the daemon from exiting.
    runtime.shutdown_background();
    result
}
