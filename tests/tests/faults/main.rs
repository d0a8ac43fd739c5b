//! SIGKILL to the daemon, a supervisor or a gateway, at 200 seeded moments of a session's life.

#[macro_use]
extern crate vaultsudo_tests;

mod kills;
mod round;
mod traces;

use vaultsudo_tests::{Dice, Host, Signal, wait_until};

use crate::round::{POLICY, Round, STAGES, Victim};
use crate::traces::Traces;

const KILLS_PER_TEST: usize = 25;

/// `VAULTSUDO_SEEDS=N` shifts every seed, for other moments.
fn survives(victim: Victim, seed: u64) {
    let shift = std::env::var("VAULTSUDO_SEEDS").map_or(0, |shift| shift.parse().unwrap());
    let host = Host::new().with_policy(POLICY);
    let stages = STAGES.into_iter().cycle().take(KILLS_PER_TEST);
    let plan: Vec<_> = stages.map(|stage| (victim, stage)).collect();
    let rounds = kills::survive(&host, Dice::new(seed + 8 * shift), &plan);
    Round::new(&host, rounds + 1).rehearse();
    // The pins stay for a session that is slow to end.
    wait_until("the session to be unlisted", || host.sessions().is_empty());
    host.stop_daemon(Signal::TERM);
    assert_eq!(kills::pins(), 0);
}

cases! { survives:
    killing_the_daemon_1(Victim::Daemon, 1);
    killing_the_daemon_2(Victim::Daemon, 2);
    killing_the_daemon_3(Victim::Daemon, 3);
    killing_the_daemon_4(Victim::Daemon, 4);
    killing_the_supervisor_1(Victim::Supervisor, 5);
    killing_the_supervisor_2(Victim::Supervisor, 6);
    killing_the_gateway_1(Victim::Gateway, 7);
    killing_the_gateway_2(Victim::Gateway, 8);
}

/// Random moments seldom fall between two writes of a launch, or within the saving of a score.
#[test]
fn the_files_of_a_launch_or_a_save_that_was_cut_short_are_cleared_away() {
    let host = Host::new();
    host.works("true");
    let idle = Traces::when_idle(&host);
    let mut shell = host.shell();
    let id = host.sessions()[0]["id"].as_str().unwrap().to_owned();
    host.stop_daemon(Signal::KILL);
    let private = host.root().join("run/private");
    let score = format!("trajectories/{id}.json.new");
    for file in ["layers/a.new", "layers/b.json", "layers/c.json", "sessions/c.json", &score] {
        std::fs::write(private.join(file), "").unwrap();
    }
    host.start_daemon();
    assert!(private.join(format!("layers/{id}.json")).exists());
    shell.job.close_input();
    idle.assert_no_more(&host);
}
