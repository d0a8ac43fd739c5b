//! The program that `cargo xtask bench` runs inside each sandbox. It prints numbers on one line.

mod storm;
mod stream;
mod tools;

use std::io;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

const FILES: usize = 5000;
const SPAWNS: usize = 200;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["calls"] => calls(),
        ["storm"] => storm::endure(),
        ["stream"] => stream::listen(),
        ["pester"] => storm::pester(),
        ["delete", file] => delete(file),
        ["tools"] => tools::measure(),
        ["mcp"] => tools::measure_proxy(),
        ["mcp-server"] => tools::serve(),
        ["idle"] => idle(),
        _ => bail!(
            "usage: probe calls | storm | stream | pester | delete FILE | tools | mcp | mcp-server | idle"
        ),
    }
}

/// Microseconds for each create, open for reading, unlink and spawn.
fn calls() -> Result<()> {
    std::fs::create_dir("calls")?;
    let names: Vec<_> = (0..FILES).map(|number| format!("calls/{number}")).collect();
    let create = mean(&names, |name| Ok(create(name)?))?;
    let read = mean(&names, |name| Ok(open(name, OFlags::RDONLY)?))?;
    let unlink = mean(&names, |name| Ok(rustix::fs::unlink(name)?))?;
    let spawn = mean(&["/bin/true"; SPAWNS], |program| {
        ensure!(Command::new(program).status()?.success(), "{program} failed");
        Ok(())
    })?;
    println!("{create} {read} {unlink} {spawn}");
    Ok(())
}

fn mean<T>(inputs: &[T], call: impl FnMut(&T) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    inputs.iter().try_for_each(call)?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / inputs.len() as f64)
}

fn create(name: &str) -> rustix::io::Result<()> {
    open(name, OFlags::CREATE | OFlags::WRONLY)
}

/// The same `openat` that libc makes. The standard library would hide EINTR.
fn open(name: &str, flags: OFlags) -> rustix::io::Result<()> {
    rustix::fs::openat(CWD, name, flags, Mode::from(0o644)).map(drop)
}

/// The monotonic clock, in seconds, when the call returned.
fn delete(file: &str) -> Result<()> {
    rustix::fs::unlink(file)?;
    let now = clock_gettime(ClockId::Monotonic);
    println!("{}.{:09}", now.tv_sec, now.tv_nsec);
    Ok(())
}

/// Makes one trapped call, says so, and stays until its input ends.
fn idle() -> Result<()> {
    create("idle")?;
    println!("0");
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
