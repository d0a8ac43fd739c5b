//! The sums as headline figures and tables.

use vaultsudo_common::sentinel::{Level, Milli};

use crate::Counts;
use crate::document::Cell::{self, Count, Microdollars, Quoted, Score, Text, Time, Word};
use crate::document::Place::{self, Beneath, Left, Nowhere, Right, Wide};
use crate::document::{Table, Tone, grouped};
use crate::sums::{NAMES, OTHERS, Sums, Tally};

const NUMBER: Place = Right(62.0);

pub fn figures(sums: &Sums) -> Vec<(&'static str, Cell)> {
    let violations = sums.outcomes.iter().filter(|(outcome, _)| outcome.is_violation());
    let spent = sums.models.rows.iter().map(|row| row.1).fold(Counts::default(), Counts::plus);
    let peak = sums.sessions.rows.iter().map(|(_, session)| session.peak).max();
    vec![
        ("Decisions", Count(sums.decisions())),
        ("Grants made", Count(sums.grants_made)),
        ("Violations", Count(violations.map(|(_, count)| count).sum())),
        ("Peak risk", Score(peak.unwrap_or_default())),
        ("Tokens", Count(spent.tokens)),
        ("Cost", Microdollars(spent.microdollars)),
    ]
}

pub fn outcomes(sums: &Sums) -> Vec<(&'static str, Tone, u64)> {
    sums.outcomes.iter().map(|(it, count)| (it.word().0, it.word().1, *count)).collect()
}

pub fn all(sums: &Sums) -> Vec<Table> {
    [approvers, grants, violations, risk, signals, models, sessions].map(|make| make(sums)).into()
}

fn table<T, Rows: IntoIterator<Item = Vec<Cell>>>(
    title: &'static str,
    columns: &'static [(&'static str, Place)],
    tally: &Tally<T>,
    rows: impl Fn(Cell, &T) -> Rows,
) -> Table {
    let note = (tally.rows.len() > NAMES).then(|| {
        format!("The row named {OTHERS} sums up all after the first {}.", grouped(NAMES as u64))
    });
    let rows = tally.rows.iter().flat_map(|(name, sums)| rows(Text(name.clone()), sums));
    Table { title, columns, rows: rows.collect(), note }
}

fn approvers(sums: &Sums) -> Table {
    let columns =
        &[("Approver", Wide), ("Approved", NUMBER), ("Denied", NUMBER), ("Grants", NUMBER)];
    table("Approvers", columns, &sums.approvers, |name, it| {
        [vec![name, Count(it.approved), Count(it.denied), Count(it.grants)]]
    })
}

fn grants(sums: &Sums) -> Table {
    let columns = &[
        ("Grant", Left(44.0)),
        ("Made", Left(84.0)),
        ("Allows", Wide),
        ("By", Beneath),
        ("Ended early", Beneath),
        ("Uses", NUMBER),
    ];
    table("Grants", columns, &sums.grants, |id, it| {
        let (allows, by) = (Quoted(it.allows.clone()), Text(it.by.clone()));
        [vec![id, Time(it.made.clone()), allows, by, Cell::text(it.ended), Count(it.uses)]]
    })
}

fn violations(sums: &Sums) -> Table {
    let columns = &[("Outcome", Left(128.0)), ("Rule", Wide), ("Count", NUMBER)];
    table("Violations", columns, &sums.violations, |rule, outcomes| {
        let rows = outcomes.iter();
        Vec::from_iter(rows.map(|(it, count)| vec![it.cell(), Text(rule.exact()), Count(*count)]))
    })
}

fn risk(sums: &Sums) -> Table {
    let columns = &[
        ("Session", Left(128.0)),
        ("Highest level", Wide),
        ("Peak score", NUMBER),
        ("Signals", NUMBER),
        ("Freezes", NUMBER),
    ];
    table("Risk", columns, &sums.sessions, |id, it| {
        let tone = match it.level {
            Level::Calm => Tone::Good,
            Level::Elevated => Tone::Wait,
            Level::High | Level::Critical => Tone::Bad,
        };
        let level = Word(it.level.as_str(), tone);
        let is_quiet = it.peak == Milli(0) && it.level == Level::Calm && it.freezes == 0;
        (!is_quiet).then(|| vec![id, level, Score(it.peak), Count(it.signals), Count(it.freezes)])
    })
}

fn signals(sums: &Sums) -> Table {
    let rows = sums.signals.iter();
    let rows = rows.map(|(name, it)| vec![Cell::text(name), Count(it.0), Score(it.1)]).collect();
    let columns = &[("Signal", Wide), ("Count", NUMBER), ("Weight", NUMBER)];
    Table { title: "Signals", columns, rows, note: None }
}

fn models(sums: &Sums) -> Table {
    let columns = &[
        ("Model", Wide),
        ("Tool calls", NUMBER),
        ("Tokens", Right(80.0)),
        ("Unpriced tokens", Right(80.0)),
        ("Cost", NUMBER),
    ];
    table("Models", columns, &sums.models, |name, it| {
        let counts = [it.tool_calls, it.tokens, it.unpriced_tokens].map(Count);
        let row = [Quoted(name.exact())].into_iter().chain(counts);
        [row.chain([Microdollars(it.microdollars)]).collect()]
    })
}

fn sessions(sums: &Sums) -> Table {
    let columns = &[
        ("Session", Left(50.0)),
        ("Command", Wide),
        ("Uid", Beneath),
        ("Started", Beneath),
        ("Decisions", Right(50.0)),
        ("Commands", Right(54.0)),
        ("Changes", Right(48.0)),
        ("Connections", Right(60.0)),
        ("Tokens", Nowhere),
        ("Cost", Right(52.0)),
    ];
    table("Sessions", columns, &sums.sessions, |id, it| {
        let Counts { commands, changes, connections, tokens, microdollars, .. } = it.work;
        let uid = it.uid.map_or_else(Cell::blank, |uid| Cell::Number(uid.into()));
        let row = [id, Quoted(it.command.clone()), uid, Time(it.started.clone())].into_iter();
        let counts = [it.decisions, commands, changes, connections, tokens].map(Count);
        [row.chain(counts).chain([Microdollars(microdollars)]).collect()]
    })
}
