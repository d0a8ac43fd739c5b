//! A review, for a terminal.

use vaultsudo_editor::replay::{Replay, Shifts};
use vaultsudo_editor::{Document, Review};

/// In each direction, so that the loosenings are still on the screen at the question.
const LISTED: usize = 12;

pub fn text(document: &Document, review: &Review) -> String {
    let Review { diff, error, warnings, effect, rules, replay, unreplayed, seal } = review;
    let mut parts = Vec::new();
    let diff: String = diff.iter().map(|line| format!("  {}\n", line.text)).collect();
    parts.push(match (error, seal) {
        (None, None) => format!("{} is unchanged.\n", document.shown()),
        _ => format!("{}\n{diff}", document.shown()),
    });
    let errors = error.iter().map(|it| format!("error: {}\n", it.message));
    let warnings = warnings.iter().map(|it| format!("warning: {}\n", it.message));
    parts.push(errors.chain(warnings).collect());
    if let Some(effect) = effect.filter(|_| seal.is_some()) {
        let rules = rules.iter().map(|it| format!("  {} {}: {}\n", it.name, it.change, it.effect));
        parts.push(format!("This change {effect}.\n{}", rules.collect::<String>()));
    }
    parts.extend(unreplayed.iter().map(|cause| format!("History was not replayed: {cause}\n")));
    parts.extend(replay.iter().flat_map(history));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn history(replay: &Replay) -> [String; 4] {
    let Replay { actions, sessions, looser, tighter, limits, .. } = replay;
    let limits: String = limits.iter().map(|limit| format!("  - {limit}\n")).collect();
    [
        shifts("Looser", looser),
        shifts("Tighter", tighter),
        format!(
            "Of {actions} recorded action(s) in {sessions} session(s), {} would be judged looser \
             and {} tighter.\n",
            looser.total, tighter.total
        ),
        format!("What the replay cannot show:\n{limits}"),
    ]
}

fn shifts(title: &str, shifts: &Shifts) -> String {
    if shifts.total == 0 {
        return String::new();
    }
    let (mut text, mut left) = (format!("{title}:\n"), shifts.total);
    for shift in shifts.listed.iter().take(LISTED) {
        let denied = if shift.denied > 0 { "; a person denied this" } else { "" };
        let partial = if shift.partial { "; not all of it is on record" } else { "" };
        text += &format!("{:>5} × {}\n", shift.count, shift.summary);
        text += &format!("        {} → {}{denied}{partial}\n", shift.before, shift.after);
        left = left.saturating_sub(shift.count);
    }
    if left > 0 {
        text += &format!("{left:>5} more. `vaultsudo policy replay --json` lists further.\n");
    }
    text
}
