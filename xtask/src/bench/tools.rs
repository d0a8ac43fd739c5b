//! The time from a tool call to its verdict, in a session.

use anyhow::Result;

use super::contender::vaultsudo;
use super::report::{median, outcomes};
use super::stage::{Stage, numbers};
use crate::command::Run;

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let [usual, slow, piped, piped_slow] = medians(stage, rounds, "tools")?;
    let [bare, bare_slow, proxied, proxied_slow] = medians(stage, rounds, "mcp")?;
    println!("\n| A tool call's verdict, µs | median | p99 |\n|---|---|---|");
    println!("| on the socket | {usual:.0} | {slow:.0} |");
    println!("| through `check --stream` | {piped:.0} | {piped_slow:.0} |");
    println!("\n| An MCP call and its result, µs | median | p99 |\n|---|---|---|");
    println!("| straight to the server | {bare:.0} | {bare_slow:.0} |");
    println!("| through `vaultsudo mcp` | {proxied:.0} | {proxied_slow:.0} |");
    outcomes(&[
        ("a verdict, median µs", 100.0, Some(usual)),
        ("a verdict, p99 µs", 500.0, Some(slow)),
        ("added by the MCP proxy, median µs", 200.0, Some(proxied - bare)),
    ]);
    Ok(())
}

fn medians(stage: &Stage, rounds: u32, task: &str) -> Result<[f64; 4]> {
    let round = |_| -> Result<[f64; 4]> {
        // A new daemon has a full allowance, so every call is recorded and none only counted.
        let _daemon = stage.daemon()?;
        numbers(&stage.probe(vaultsudo(), task)?.read()?)
    };
    let all: Vec<_> = (0..rounds).map(round).collect::<Result<_>>()?;
    Ok([0, 1, 2, 3].map(|at| median(all.iter().map(|figures| figures[at]).collect())))
}
