//! A series of rounds, each with one kill. The `lsm` suite runs a short one with the wall up.

use std::fs;

use vaultsudo_tests::{Dice, Host};

use super::round::{Fault, Round, STAGES, Stage, Victim};
use super::traces::{BPFFS, Traces};

/// Returns the number of the last round.
pub fn survive(host: &Host, mut dice: Dice, plan: &[(Victim, Stage)]) -> usize {
    // Moments are fractions of what each stage takes here, so they spread alike on any machine.
    let mut lengths = Round::new(host, 0).rehearse();
    let idle = Traces::when_idle(host);
    let read_chain = || host.cli(&["audit", "log", "--json"]).succeeds().list();
    let mut chain = read_chain();

    let (mut kills, mut number) = (0, 0);
    while let Some(&(victim, stage)) = plan.get(kills) {
        number += 1;
        assert!(number < 20 * plan.len(), "the {victim:?} is always gone before its moment");
        let place = STAGES.iter().position(|&it| it == stage).unwrap();
        let fault = Fault {
            victim,
            stage,
            after: lengths[place].mul_f64(dice.below(1000) as f64 / 1000.0),
            restarts_at_once: dice.one_in(2),
        };
        println!("round {number}: {fault:?}");
        let mut round = Round::new(host, number);
        if round.suffer(&fault) {
            kills += 1;
        } else {
            // The stage was over by then, so a stall may have drawn out its rehearsal.
            lengths[place] = fault.after.max(lengths[place] / 2);
        }
        idle.assert_no_more(host);

        let records = read_chain();
        assert!(records.starts_with(&chain), "a record that was listed before is gone");
        round.assert_accounted_for(&records[chain.len()..]);
        chain = records;
    }
    host.cli(&["audit", "verify"]).succeeds();
    number
}

/// How many daemons have maps pinned.
pub fn pins() -> usize {
    let names = fs::read_dir(BPFFS).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("vaultsudo-")).count()
}
