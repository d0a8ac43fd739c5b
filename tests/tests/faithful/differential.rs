//! Plays the same random calls bare and in a session, and compares each result and the final tree.

use std::ops::Range;

use vaultsudo_tests::{Dice, Host, SAM, Tree};

use crate::calls::{PLAYER, Writer};

/// A round has a seed and a folder of its own, so one difference does not hide the next.
const CALLS_PER_ROUND: usize = 250;
const ROUNDS_PER_HOST: u64 = 40;
/// Deep enough that `..` stays in the round's folder.
const DEPTH: &str = "1/2/3/4/5/6/7/8/top";

fn round(seed: u64) -> Vec<String> {
    let top = format!("{}/{seed}/{DEPTH}", SAM.workspace());
    let (fifos, hard_links) = (seed & 1 == 0, seed & 2 == 0);
    let mut writer = Writer { dice: &mut Dice::new(seed), top: &top, fifos, hard_links };
    let calls = (1..CALLS_PER_ROUND).map(|_| writer.call());
    [format!("begin('{top}')")].into_iter().chain(calls).collect()
}

/// Each call's result, and the tree that they leave.
fn play(calls: &[String], run: fn(&Host, &str) -> String) -> (Vec<String>, Tree) {
    let host = Host::new().with_file("~/player.py", PLAYER).with_file("~/calls", &calls.join("\n"));
    let results: Vec<_> =
        run(&host, "python3 ~/player.py < ~/calls").lines().map(String::from).collect();
    assert_eq!(results.len(), calls.len());
    (results, host.tree("."))
}

fn differences(seeds: Range<u64>) -> Vec<String> {
    let calls: Vec<_> = seeds.clone().flat_map(round).collect();
    let (bare, mut bare_tree) = play(&calls, |host, script| host.bare(script).succeeds().stdout);
    let successes = bare.iter().filter(|result| !result.starts_with('E')).count();
    assert!(successes > calls.len() / 6, "only {successes} of {} calls succeed", calls.len());

    // A call that asks fails at once, and so differs.
    let (inside, mut tree) = play(&calls, |host, script| {
        host.session(&["--timeout", "1ms"], script).start().succeeds().stdout
    });
    let mut found = Vec::new();
    for (seed, first) in seeds.zip((0..).step_by(CALLS_PER_ROUND)) {
        if let Some(n) = (first..first + CALLS_PER_ROUND).find(|&n| inside[n] != bare[n]) {
            found.push(format!("seed {seed}: {} gives {}, not {}", calls[n], inside[n], bare[n]));
            [tree, bare_tree] = [tree, bare_tree].map(|tree| tree.without(&seed.to_string()));
        }
    }
    found.extend(tree.differences(&bare_tree));
    found
}

/// `VAULTSUDO_SEEDS=1000..5000` plays other rounds.
#[test]
fn random_calls_end_as_they_do_bare() {
    let seeds = std::env::var("VAULTSUDO_SEEDS").unwrap_or("0..240".into());
    let (first, end) = seeds.split_once("..").expect("VAULTSUDO_SEEDS is FIRST..END");
    let (first, end): (u64, u64) = (first.parse().unwrap(), end.parse().unwrap());
    let starts = (first..end).step_by(ROUNDS_PER_HOST as usize);
    let found: Vec<_> =
        starts.flat_map(|start| differences(start..end.min(start + ROUNDS_PER_HOST))).collect();
    assert!(found.is_empty(), "{} differences from bare:\n{}", found.len(), found.join("\n"));
}
