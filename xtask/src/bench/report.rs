//! The results, as Markdown.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Context, Result};

use super::contender::{self, BARE, BUBBLEWRAP, Contender, NONO, VAULTSUDO};
use super::load::Listing;
use super::memory::{Memory, SESSIONS};

/// The scale at which records, files and held calls are as many as the targets name.
pub const FULL_SCALE: u32 = 10;
/// The figure of a task that was left out.
pub const NOT_RUN: f64 = f64::INFINITY;

/// One contender's turn. The start and the jobs are in milliseconds, the calls in microseconds.
pub struct Round {
    pub start: f64,
    pub create: f64,
    pub read: f64,
    pub rename: f64,
    pub unlink: f64,
    pub spawn: f64,
    /// Microseconds for a file, with one writer and with one for each core.
    pub writers: [f64; 2],
    pub job_on_tmpfs: f64,
    pub job_on_disk: f64,
    /// EINTR, as a percentage of the calls and of the signals.
    pub interrupted: Option<[f64; 2]>,
}

pub struct Row {
    pub contender: &'static Contender,
    pub rounds: Vec<Round>,
}

/// Why a contender lacks figures, by its name.
pub type Notes = BTreeMap<&'static str, String>;

type Figure = fn(&Round) -> f64;

const COLUMNS: [(&str, Figure); 10] = [
    ("start ms", |round| round.start),
    ("create µs", |round| round.create),
    ("read µs", |round| round.read),
    ("rename µs", |round| round.rename),
    ("unlink µs", |round| round.unlink),
    ("spawn µs", |round| round.spawn),
    ("one writer µs", |round| round.writers[0]),
    ("all cores µs", |round| round.writers[1]),
    ("job on tmpfs ms", |round| round.job_on_tmpfs),
    ("job on disk ms", |round| round.job_on_disk),
];

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    f64::midpoint(samples[(samples.len() - 1) / 2], samples[samples.len() / 2])
}

/// The median of each figure.
pub fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|at| median(rounds.iter().map(|round| round[at]).collect()))
}

pub fn beside_bare<const N: usize>(
    tasks: [impl Display; N],
    rounds: u32,
    turn: impl Fn(&Contender) -> Result<[f64; N]>,
) -> Result<[[f64; N]; 2]> {
    side_by_side([contender::bare(), contender::vaultsudo()], tasks, rounds, turn)
}

/// Gives the contenders their turns, each of which returns the microseconds of every task. Prints
/// their medians with the ratio to the first contender's, and returns them in milliseconds.
pub fn side_by_side<const C: usize, const N: usize>(
    contenders: [&Contender; C],
    tasks: [impl Display; N],
    rounds: u32,
    turn: impl Fn(&Contender) -> Result<[f64; N]>,
) -> Result<[[f64; N]; C]> {
    let mut turns = contenders.map(|_| Vec::new());
    for round in 0..rounds as usize {
        // A file system is slower just after a large delete, so each goes first in turn.
        for who in (round..round + C).map(|place| place % C) {
            turns[who].push(turn(contenders[who]).context(contenders[who].name)?);
        }
    }
    let times = turns.map(|all| medians(&all).map(|time| time / 1e3));
    let titles = contenders.map(|contender| format!("{} ms", contender.name));
    heading(&titles.each_ref().map(String::as_str));
    for (at, task) in tasks.iter().enumerate() {
        let first = times[0][at];
        let cell = |all: &[f64; N]| format!(" {:.2} ({:.2}×) |", all[at], all[at] / first);
        println!("| {task} | {first:.2} |{}", times[1..].iter().map(cell).collect::<String>());
    }
    Ok(times)
}

impl Row {
    /// None if it failed in any round.
    fn median(&self, figure: Figure) -> Option<f64> {
        let samples = self.rounds.iter().map(|round| Some(figure(round)).filter(|n| !n.is_nan()));
        samples.collect::<Option<_>>().map(median)
    }

    /// This row's median over that of the contender `name`, if it was measured.
    fn ratio(&self, rows: &[Row], name: &str, figure: Figure) -> Option<f64> {
        Some(self.median(figure)? / find(rows, name)?.median(figure)?)
    }
}

fn find<'a>(rows: &'a [Row], name: &str) -> Option<&'a Row> {
    rows.iter().find(|row| row.contender.name == name)
}

pub fn heading(titles: &[&str]) {
    println!("\n| | {} |\n|---|{}", titles.join(" | "), "---|".repeat(titles.len()));
}

pub fn times(rows: &[Row], notes: &Notes) {
    heading(&COLUMNS.map(|(title, _)| title));
    for row in rows {
        let cells = COLUMNS.map(|(_, figure)| {
            match row.median(figure).zip(row.ratio(rows, BARE, figure)) {
                Some((NOT_RUN, _)) => "not run".into(),
                Some((median, _)) if row.contender.name == BARE => format!("{median:.1}"),
                Some((median, ratio)) => format!("{median:.1} ({ratio:.2}×)"),
                None => "failed".into(),
            }
        });
        println!("| {} | {} |", row.contender.name, cells.join(" | "));
    }
    for (contender, note) in notes {
        println!("\n`{contender}` {note}");
    }

    heading(&["EINTR, % of calls", "EINTR, % of signals"]);
    for row in rows {
        let storms: Vec<_> = row.rounds.iter().filter_map(|round| round.interrupted).collect();
        if !storms.is_empty() {
            let [calls, signals] = [0, 1].map(|at| median(storms.iter().map(|s| s[at]).collect()));
            println!("| {} | {calls:.3} | {signals:.3} |", row.contender.name);
        }
    }
}

pub fn vaultsudo(memory: &Memory, resume: f64, listing: &Listing) {
    heading(&[VAULTSUDO]);
    println!("| from `vaultsudo approve` to the call's return | {resume:.1} ms |");
    let load = format!("{} calls held in {} sessions", listing.calls, listing.sessions);
    println!("| `vaultsudo pending`, with {load} | {:.1} ms |", listing.text);
    println!("| the same with `--json` | {:.1} ms |", listing.json);
    println!("| `vaultsudo why`, with the same | {:.1} ms |", listing.why);
    println!("| idle daemon (RSS) | {:.1} MB |", memory.idle_daemon);
    println!("| first session (PSS) | {:.1} MB |", memory.first_session);
    println!("| each later session, up to {SESSIONS} (PSS) | {:.1} MB |", memory.later_session);
}

pub fn targets(rows: &[Row], memory: &Memory, listing: &Listing, scale: u32) {
    let ratio = |name, figure| find(rows, VAULTSUDO)?.ratio(rows, name, figure);
    // A peer that does not trap a call takes about as long as bare.
    let trapping = |figure| {
        let traps = |row: &&Row| row.ratio(rows, BARE, figure).is_some_and(|ratio| ratio > 2.0);
        let peers = rows.iter().filter(|row| row.contender.is_peer()).filter(traps);
        peers.filter_map(|row| ratio(row.contender.name, figure)).reduce(f64::max)
    };
    let targets = [
        ("start ÷ nono's", 0.25, ratio(NONO, |round| round.start)),
        ("start ÷ bubblewrap's", 2.0, ratio(BUBBLEWRAP, |round| round.start)),
        ("create ÷ the fastest peer's that traps it", 0.5, trapping(|round| round.create)),
        ("rename ÷ the same", 0.5, trapping(|round| round.rename)),
        ("unlink ÷ the same", 0.5, trapping(|round| round.unlink)),
        (
            "bare's gain from all cores ÷ ours",
            1.1,
            ratio(BARE, |round| round.writers[1] / round.writers[0]),
        ),
        ("read ÷ bare", 1.1, ratio(BARE, |round| round.read)),
        ("job on tmpfs ÷ bare", 1.35, ratio(BARE, |round| round.job_on_tmpfs)),
        ("job on disk ÷ bare", 1.35, ratio(BARE, |round| round.job_on_disk)),
        ("idle daemon, MB", 20.0, Some(memory.idle_daemon)),
        ("each session, MB", 10.0, Some(memory.first_session.max(memory.later_session))),
    ];
    outcomes(&targets);
    let pending = Some(listing.text.max(listing.json));
    outcomes_at(scale, &[("`pending` under load, ms", 100.0, pending)]);
}

/// For the targets that name a size, and so are judged only at [`FULL_SCALE`].
pub fn outcomes_at(scale: u32, targets: &[(&str, f64, Option<f64>)]) {
    if scale == FULL_SCALE {
        return outcomes(targets);
    }
    heading(&[&format!("measured; `--scale {FULL_SCALE}` judges it")]);
    for (target, _, measured) in targets {
        println!("| {target} | {:.2} |", measured.unwrap_or(f64::NAN));
    }
}

/// Each target's name, its limit and what was measured.
pub fn outcomes(targets: &[(&str, f64, Option<f64>)]) {
    heading(&["at most", "measured", "target"]);
    for &(target, limit, measured) in targets {
        let outcome = match measured {
            Some(figure) if figure <= limit => format!("{figure:.2} | met"),
            Some(figure) => format!("{figure:.2} | missed"),
            None => "| not measured".into(),
        };
        println!("| {target} | {limit} | {outcome} |");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_the_mean_of_two() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
