//! `cargo xtask bench`. docs/performance.md gives the method.

mod chain;
mod contender;
mod elevation;
mod git;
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

use self::contender::{BARE, CONTENDERS, Contender, TRAP_ONLY};
use self::report::{NOT_RUN, Notes, Round, Row};
use self::stage::{Medium, Stage, numbers, typical_time};
use crate::command::{Run, as_root, on_path};
use crate::{cargo, servers, setup};

#[derive(clap::Args)]
pub struct Options {
    /// How many times each contender takes its turn
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Make every task so many times larger. 10 gives the million records and files of the targets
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
    /// The policy engine, and the commands that load it
    Policy,
    /// The audit chain
    Chain,
    /// A session's start, its file calls, approvals and memory
    Sessions,
    /// A build, its tests, git and npm
    Work,
    /// HTTPS through the gateway, also with a brokered secret
    Network,
    /// PostgreSQL and MySQL through the gateway
    Sql,
    /// Clones, fetches and pushes over HTTPS and SSH, and signed commits
    Git,
    /// A command's start through `sudo`, and that of a tool with a credential
    Elevation,
    /// Diff and undo, beside nono's rollback
    Undo,
    /// The verdict on a tool call by each way in, and the MCP proxy
    Tools,
    /// The reading of a model's stream
    Models,
    /// The web page, and the commands that read a long chain
    Web,
}

pub fn bench(options: &Options) -> Result<()> {
    setup::packages(setup::BENCHMARKING)?;
    servers::install()?;
    // This program is built for debugging, and the engine and the chain run inside it.
    let xtask = cargo::build(&["probe", TRAP_ONLY, "xtask"])?.join("xtask");
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    if parts.contains(&Part::Work) {
        work::fetch()?;
    }
    for part in parts.iter().filter_map(Part::to_possible_value) {
        let began = Instant::now();
        println!("\n## {}", part.get_name());
        as_root()?
            .arg(format!("PATH={}:/usr/sbin:/sbin", env::var("PATH")?))
            .args(["unshare", "--mount", "--net"])
            .arg(&xtask)
            .args(["measure", part.get_name(), "--rounds", &options.rounds.to_string()])
            .args(["--scale", &options.scale.to_string()])
            .args(options.only.iter().flat_map(|name| ["--only", name]))
            .run()?;
        eprintln!("xtask: {} took {:.0?}", part.get_name(), began.elapsed());
    }
    Ok(())
}

/// Runs one part as root, in mount and network namespaces of its own.
pub fn measure(options: &Options) -> Result<()> {
    Command::new("ip").args(["link", "set", "lo", "up"]).run()?;
    let stage = || Stage::build(options.scale);
    let on_stage = |part: fn(&Stage, u32) -> Result<()>| part(&stage()?, options.rounds);
    match options.parts.first().context("no part is named")? {
        Part::Policy => on_stage(policy::measure),
        Part::Chain => chain::measure(options.scale),
        Part::Sessions => measure_sessions(&stage()?, options),
        Part::Work => on_stage(work::measure),
        Part::Network => on_stage(network::measure),
        Part::Sql => on_stage(sql::measure),
        Part::Git => on_stage(git::measure),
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
        if !contender.is_peer() || on_path(contender.program()).is_some() {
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
        report::targets(&rows, &memory, &listing, stage.scale);
        chain::approval(stage, options.rounds)?;
    }
    Ok(())
}

impl Options {
    fn includes(&self, contender: &Contender) -> bool {
        let is_named = self.only.iter().any(|name| name == contender.name);
        self.only.is_empty() || is_named || contender.name == BARE
    }
}

fn turn(stage: &Stage, contender: &Contender, notes: &mut Notes) -> Result<Round> {
    const STARTS: u32 = 5;
    let starts =
        || Ok([typical_time(STARTS, stage.under(contender, Medium::Tmpfs)?.arg("/bin/true"))?]);
    let scaled = |task| stage.probe(contender, task)?.arg(stage.scale.to_string()).read();
    // No target needs a peer's larger job, which takes some of them minutes.
    let is_left_out = contender.is_peer() && stage.scale > 1;
    let job = |medium| Ok([if is_left_out { NOT_RUN } else { stage.job(contender, medium)? }]);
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
