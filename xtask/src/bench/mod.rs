//! `cargo xtask bench`. docs/performance.md gives the method.

mod chain;
mod contender;
mod elevation;
mod held;
mod load;
mod memory;
mod models;
mod network;
mod policy;
mod report;
mod sql;
mod stage;
mod tools;
mod undo;
mod web;
mod work;

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;

use self::contender::{BARE, CONTENDERS, Contender, VAULTSUDO};
use self::report::{Notes, Round, Row};
use self::stage::{Medium, Stage, numbers};
use crate::command::{Run, as_root, on_path};
use crate::{cargo, servers, setup};

#[derive(clap::Args)]
pub struct Options {
    /// How many times each contender takes its turn
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Make the files of `sessions` and the tree of `work` so many times more
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    scale: u32,
    /// Only these contenders, beside bare
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(CONTENDERS.iter().map(|one| one.name)))]
    only: Vec<String>,
    /// Only these parts
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The policy engine
    Policy,
    /// The audit chain
    Chain,
    /// A session's start, its file calls, approvals and memory
    Sessions,
    /// A build, its tests, git and npm
    Work,
    /// The gateway
    Network,
    /// A command's start through `sudo`
    Elevation,
    /// Undo, beside nono's rollback. It makes a million files
    Undo,
    /// The verdict on a tool call, and the MCP proxy
    Tools,
    /// The reading of a model's stream
    Models,
    /// The web page, over a chain of a million records
    Web,
}

pub fn bench(options: &Options) -> Result<()> {
    setup::packages(setup::BENCHMARKING)?;
    servers::install()?;
    // This program is built for debugging, and the engine and the chain run inside it.
    let xtask = cargo::build(&["probe", "xtask"])?.join("xtask");
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    if parts.contains(&Part::Work) {
        work::fetch()?;
    }
    for part in parts.iter().filter_map(Part::to_possible_value) {
        as_root()?
            .arg(format!("PATH={}:/usr/sbin:/sbin", env::var("PATH")?))
            .args(["unshare", "--mount", "--net"])
            .arg(&xtask)
            .args(["measure", part.get_name(), "--rounds", &options.rounds.to_string()])
            .args(["--scale", &options.scale.to_string()])
            .args(options.only.iter().flat_map(|name| ["--only", name]))
            .run()?;
    }
    Ok(())
}

/// Runs one part as root, in mount and network namespaces of its own.
pub fn measure(options: &Options) -> Result<()> {
    Command::new("ip").args(["link", "set", "lo", "up"]).run()?;
    let stage = || Stage::build(options.scale);
    let on_stage = |part: fn(&Stage, u32) -> Result<()>| part(&stage()?, options.rounds);
    match options.parts.first().context("no part is named")? {
        Part::Policy => policy::measure(),
        Part::Chain => chain::measure(),
        Part::Sessions => measure_sessions(&stage()?, options),
        Part::Work => on_stage(work::measure),
        Part::Network => on_stage(measure_gateway),
        Part::Elevation => on_stage(elevation::measure),
        Part::Undo => on_stage(undo::measure),
        Part::Tools => on_stage(tools::measure),
        Part::Models => on_stage(models::measure),
        Part::Web => on_stage(web::measure),
    }
}

fn measure_sessions(stage: &Stage, options: &Options) -> Result<()> {
    let mut notes = Notes::new();
    let mut rows = Vec::new();
    for contender in CONTENDERS.iter().filter(|contender| options.includes(contender)) {
        if contender.name == VAULTSUDO || on_path(contender.program()).is_some() {
            rows.push(Row { contender, rounds: Vec::new() });
        } else {
            notes.insert(
                contender.name,
                format!("left out: {} is not on PATH", contender.program()),
            );
        }
    }

    let daemon = options.includes(contender::vaultsudo()).then(|| stage.daemon()).transpose()?;
    let memory = daemon.as_ref().map(|daemon| memory::measure(stage, daemon)).transpose()?;
    for round in 1..=options.rounds {
        eprintln!("xtask: round {round} of {}", options.rounds);
        for row in &mut rows {
            row.rounds.push(turn(stage, row.contender, &mut notes)?);
        }
    }
    let resumes = daemon.as_ref().map(|_| held::measure(stage, options.rounds)).transpose()?;
    let listing = daemon.as_ref().map(|_| load::measure(stage, options.rounds)).transpose()?;

    report::times(&rows, &notes);
    if let (Some(memory), Some(resumes), Some(listing)) = (memory, resumes, listing) {
        report::vaultsudo(&memory, resumes, &listing);
        report::targets(&rows, &memory, &listing);
        chain::approval(stage, options.rounds)?;
    }
    Ok(())
}

fn measure_gateway(stage: &Stage, rounds: u32) -> Result<()> {
    let servers = servers::folder()?;
    sql::measure(stage, &servers, rounds)?;
    network::measure(stage, &servers, rounds)
}

impl Options {
    fn includes(&self, contender: &Contender) -> bool {
        let is_named = self.only.iter().any(|name| name == contender.name);
        self.only.is_empty() || is_named || contender.name == BARE
    }
}

fn turn(stage: &Stage, contender: &Contender, notes: &mut Notes) -> Result<Round> {
    const STARTS: usize = 5;
    let start = |_| {
        let mut command = stage.under(contender, Medium::Tmpfs)?;
        let before = Instant::now();
        command.arg("/bin/true").read()?;
        Ok(before.elapsed().as_secs_f64() * 1e3)
    };
    let starts = || Ok([report::median((0..STARTS).map(start).collect::<Result<_>>()?)]);
    let scaled = |task| stage.probe(contender, task)?.arg(stage.scale.to_string()).read();
    let job = |medium| stage.job(contender, medium).map(|time| [time]);
    let storm = || numbers(&stage.probe(contender, "storm")?.read()?);

    let [start] = excuse(contender, starts(), notes)?;
    let calls = scaled("calls").and_then(|printed| numbers(&printed));
    let [create, read, rename, unlink, spawn] = excuse(contender, calls, notes)?;
    let writers = excuse(contender, scaled("writers").and_then(|it| numbers(&it)), notes)?;
    let [job_on_tmpfs] = excuse(contender, job(Medium::Tmpfs), notes)?;
    let [job_on_disk] = excuse(contender, job(Medium::Disk), notes)?;
    let interrupted = (!contender.is_peer()).then(storm).transpose()?;
    Ok(Round {
        start,
        create,
        read,
        rename,
        unlink,
        spawn,
        writers,
        job_on_tmpfs,
        job_on_disk,
        interrupted,
    })
}

/// A peer that fails one task still has its other figures. The failed ones are NaN.
fn excuse<const N: usize>(
    contender: &Contender,
    figures: Result<[f64; N]>,
    notes: &mut Notes,
) -> Result<[f64; N]> {
    match figures {
        Err(error) if contender.is_peer() => {
            let cause = error.root_cause().to_string();
            let first_line = cause.lines().next().unwrap_or_default();
            notes.entry(contender.name).or_insert(format!("failed: {first_line}"));
            Ok([f64::NAN; N])
        }
        figures => figures.context(contender.name),
    }
}
