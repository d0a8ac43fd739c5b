//! `cargo xtask bench`. docs/performance.md gives the method.

mod contender;
mod held;
mod memory;
mod report;
mod stage;

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;

use self::contender::{BARE, CONTENDERS, Contender, VAULTSUDO};
use self::report::{Round, Row};
use self::stage::{Medium, Stage, numbers};
use crate::command::{Run, as_root, on_path};
use crate::{cargo, setup};

/// Prints the nanoseconds that it took, so that the sandbox's start is not counted.
const JOB: &str = r#"set -e; export TMPDIR="$PWD"; start=$(date +%s%N)
mkdir job; tar -xf ../tree.tar -C job; grep -r -c include job >/dev/null
for i in 1 2 3; do cc -O1 -o job/program ../program.c; done
rm -rf job; echo $(($(date +%s%N) - start))"#;

#[derive(clap::Args)]
pub struct Options {
    /// How many times each contender takes its turn
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Only these contenders, beside bare
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(CONTENDERS.iter().map(|one| one.name)))]
    only: Vec<String>,
}

pub fn bench(options: &Options) -> Result<()> {
    setup::packages(setup::BENCHMARKING)?;
    cargo::build(&["probe"])?;
    as_root()?
        .arg(format!("PATH={}:/usr/sbin:/sbin", env::var("PATH")?))
        .args(["unshare", "--mount", "--net"])
        .arg(env::current_exe()?)
        .args(["measure", "--rounds", &options.rounds.to_string()])
        .args(options.only.iter().flat_map(|name| ["--only", name]))
        .run()
}

/// Runs as root, in mount and network namespaces of its own.
pub fn measure(options: &Options) -> Result<()> {
    Command::new("ip").args(["link", "set", "lo", "up"]).run()?;
    let stage = Stage::build()?;
    let mut left_out = Vec::new();
    let mut rows = Vec::new();
    for contender in CONTENDERS.iter().filter(|contender| options.includes(contender)) {
        if contender.name == VAULTSUDO || on_path(contender.program()).is_some() {
            rows.push(Row { contender, rounds: Vec::new() });
        } else {
            left_out.push(format!("{}: {} is not on PATH", contender.name, contender.program()));
        }
    }

    let daemon = options.includes(contender::vaultsudo()).then(|| stage.daemon()).transpose()?;
    let memory = daemon.as_ref().map(|daemon| memory::measure(&stage, daemon)).transpose()?;
    for round in 1..=options.rounds {
        eprintln!("xtask: round {round} of {}", options.rounds);
        for mut row in std::mem::take(&mut rows) {
            let name = row.contender.name;
            match turn(&stage, row.contender) {
                Ok(round) => {
                    row.rounds.push(round);
                    rows.push(row);
                }
                Err(error) if [BARE, VAULTSUDO].contains(&name) => bail!("{name}: {error:#}"),
                Err(error) => left_out.push(format!("{name}: {error:#}")),
            }
        }
    }
    let resumes = daemon.as_ref().map(|_| held::measure(&stage, options.rounds)).transpose()?;

    report::times(&rows, &left_out);
    if let Some((memory, resumes)) = memory.zip(resumes) {
        report::vaultsudo(&memory, resumes);
        report::targets(&rows, &memory);
    }
    Ok(())
}

impl Options {
    fn includes(&self, contender: &Contender) -> bool {
        let is_named = self.only.iter().any(|name| name == contender.name);
        self.only.is_empty() || is_named || contender.name == BARE
    }
}

fn turn(stage: &Stage, contender: &Contender) -> Result<Round> {
    const STARTS: usize = 5;
    let start = |_| {
        let mut command = stage.under(contender, Medium::Tmpfs)?;
        let before = Instant::now();
        command.arg("/bin/true").read()?;
        Ok(before.elapsed().as_secs_f64() * 1e3)
    };
    let job = |medium| -> Result<f64> {
        let printed = stage.under(contender, medium)?.args(["sh", "-c", JOB]).read();
        let [nanoseconds] = numbers(&printed.context("the job failed")?)?;
        Ok(nanoseconds / 1e6)
    };
    let start = report::median((0..STARTS).map(start).collect::<Result<_>>()?);
    let [create, read, unlink, spawn] = numbers(&stage.probe(contender, "calls")?.read()?)?;
    let (job_on_tmpfs, job_on_disk) = (job(Medium::Tmpfs)?, job(Medium::Disk)?);
    let is_stormed = [BARE, VAULTSUDO].contains(&contender.name);
    let storm = is_stormed.then(|| numbers(&stage.probe(contender, "storm")?.read()?));
    let interrupted = storm.transpose()?;
    Ok(Round { start, create, read, unlink, spawn, job_on_tmpfs, job_on_disk, interrupted })
}
