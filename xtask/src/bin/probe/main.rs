//! The program that `cargo xtask bench` runs inside each sandbox. It prints numbers on one line.

mod calls;
mod storm;
mod stream;
mod tools;

use std::io::{self, Write};

use anyhow::{Result, bail};
use rustix::time::{ClockId, clock_gettime};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["calls", scale] => calls::measure(scale.parse()?),
        ["writers", scale] => calls::side_by_side(scale.parse()?),
        ["storm"] => storm::endure(),
        ["stream", messages] => stream::listen(messages.parse()?),
        ["pester"] => storm::pester(),
        ["delete", file] => delete(file),
        ["arguments", bytes] => Ok(writeln!(io::stdout(), "{}", tools::arguments(bytes.parse()?))?),
        ["tools", bytes] => tools::measure(bytes.parse()?),
        ["mcp", bytes] => tools::measure_proxy(bytes.parse()?),
        ["mcp-server", bytes] => tools::serve(bytes.parse()?),
        ["idle"] => idle(),
        _ => bail!(
            "usage: probe calls SCALE | writers SCALE | storm | stream MESSAGES | pester | delete FILE \
             | arguments BYTES | tools BYTES | mcp BYTES | mcp-server BYTES | idle"
        ),
    }
}

/// So many bytes of ordinary English.
fn prose(bytes: usize) -> String {
    let sentence = "The cart forgets its items after a login. It is open, and has two comments. ";
    sentence.chars().cycle().take(bytes).collect()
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
    calls::create("idle")?;
    println!("0");
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
