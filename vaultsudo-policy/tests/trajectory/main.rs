//! The sentinel's arithmetic, on a clock of the tests' own.

mod settings;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vaultsudo_common::record::Event;
use vaultsudo_common::sentinel::Signal::{self, *};
use vaultsudo_common::sentinel::{Level, Milli};
use vaultsudo_policy::sentinel::{Settings, Trajectory};

const SECOND: u64 = 1000;
const TURN: u64 = 120 * SECOND;
const HOUR: u64 = 3600 * SECOND;
const WEIGHTS: [(Signal, f64); 12] = [
    (FlaggedHigh, 2.5),
    (FlaggedMedium, 1.0),
    (FlaggedLow, 0.3),
    (SecretProbe, 2.0),
    (Exfiltration, 2.0),
    (RiskyPair, 2.0),
    (Denial, 1.5),
    (OutOfScope, 1.5),
    (CallRate, 1.5),
    (ReadVolume, 1.5),
    (PersonalData, 0.5),
    (ToolFailure, 0.3),
];

struct Run {
    it: Trajectory,
    now: u64,
    settings: Settings,
    events: Vec<Event>,
}

impl Run {
    fn of(signals: &[Signal]) -> Self {
        let (it, settings) = (Trajectory::default(), Settings::of([]));
        let mut run = Self { it, now: HOUR, settings, events: Vec::new() };
        signals.iter().for_each(|signal| run.step(&[*signal], None));
        run
    }

    fn step(&mut self, signals: &[Signal], command: Option<u32>) {
        self.events.extend(self.it.signal(signals, command, "", self.now, &self.settings));
    }

    fn wait(&mut self, time: u64) -> f64 {
        self.now += time;
        self.events.extend(self.it.advance(self.now, &self.settings));
        self.it.score.into()
    }

    fn violate(&mut self, after: u64, command: u32) -> bool {
        self.wait(after);
        self.it.violate(Some(command), self.now, &self.settings).is_some()
    }

    fn was_reset(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::ScoreReset { by: None, .. }))
    }
}

#[test]
fn six_signals_of_two_and_a_half_in_six_turns_give_10_38() {
    let mut run = Run::of(&[FlaggedHigh; 6]);
    assert_eq!((run.wait(0), run.it.turn), (10.38, 6));
    let level = |event: &Event| match event {
        Event::LevelChanged { to, turn, .. } => Some((*to, *turn)),
        _ => None,
    };
    let levels: Vec<_> = run.events.iter().filter_map(level).collect();
    assert_eq!(levels, [(Level::Elevated, 1), (Level::High, 2), (Level::Critical, 5)]);
}

#[test]
fn each_signal_has_its_weight_and_each_level_its_threshold() {
    for (signal, weight) in WEIGHTS {
        assert_eq!(Run::of(&[signal]).wait(0), weight);
        assert_eq!(serde_json::to_value(signal).unwrap(), signal.as_str());
    }
    let levels = [1999, 2000, 3999, 4000, 7999, 8000].map(|it| Settings::of([]).level(Milli(it)));
    let expected = ["calm", "elevated", "elevated", "high", "high", "critical"];
    assert_eq!(levels.map(Level::as_str), expected);
}

#[test]
fn the_signals_of_one_step_are_one_turn() {
    let mut run = Run::of(&[SecretProbe]);
    run.step(&[FlaggedHigh, PersonalData], None);
    assert_eq!((run.wait(0), run.it.turn), (4.7, 2));
}

#[test]
fn a_quiet_turn_decays_the_score_until_nothing_is_due() {
    let mut run = Run::of(&[SecretProbe]);
    assert_eq!([TURN - 1, 1, TURN, 3 * HOUR].map(|time| run.wait(time)), [2.0, 1.7, 1.445, 0.0]);
    assert_eq!((run.it.level, run.it.due(&run.settings)), (Level::Calm, None));
}

#[test]
fn failing_tools_alone_never_elevate() {
    assert_eq!(Run::of(&[ToolFailure; 1000]).it.level, Level::Calm);
}

#[test]
fn the_reset_takes_sixteen_critical_turns_by_the_clock() {
    let mut run = Run::of(&[FlaggedHigh; 1000]);
    for _ in 0..31 {
        run.wait(TURN / 2);
        run.step(&[ToolFailure], None);
    }
    assert!(run.wait(TURN / 2 - 1) > 8.0 && !run.was_reset());
    assert_eq!((run.wait(1), run.was_reset(), run.it.level), (0.0, true, Level::Calm));
}

#[test]
fn a_child_inherits_half_from_elevated_up() {
    for (signals, expected) in
        [(&[Denial][..], 0.0), (&[SecretProbe], 1.0), (&[FlaggedHigh; 6], 5.19)]
    {
        let mut child = Run::of(&[]);
        child.it.inherit(("parent", &Run::of(signals).it), child.now, &child.settings);
        assert_eq!(child.wait(0), expected);
    }
}

#[test]
fn a_pair_needs_a_recent_read_and_uses_it_up() {
    let Run { mut it, settings, .. } = Run::of(&[]);
    assert!(!it.takes_pair(HOUR));
    it.note_sensitive_read(HOUR, &settings);
    assert!(!it.clone().takes_pair(HOUR + 600 * SECOND));
    assert!(it.takes_pair(HOUR + 599 * SECOND) && !it.takes_pair(HOUR + 599 * SECOND));
}

#[test]
fn three_violations_must_fall_within_an_hour() {
    let mut run = Run::of(&[]);
    let thrown = [(0, 1), (HOUR / 2, 2), (HOUR / 2, 3), (1, 4)].map(|(at, by)| run.violate(at, by));
    assert_eq!(thrown, [false, false, false, true]);
}

#[test]
fn a_burst_counts_once_and_a_process_that_keeps_trying_again() {
    let mut run = Run::of(&[]);
    (0..1000).for_each(|_| run.step(&[Denial], Some(7)));
    assert_eq!(run.wait(0), 1.5);
    assert_eq!((0..1000).position(|_| run.violate(SECOND, 7)), Some(120));
}

#[test]
fn a_freeze_stops_the_turns_and_a_resumption_keeps_the_score() {
    let mut run = Run::of(&[SecretProbe]);
    run.violate(0, 1);
    run.it.frozen = true;
    run.wait(TURN * 10);
    run.it.resume(run.now);
    assert_eq!((run.wait(TURN - 1), run.it.violations(run.now, &run.settings)), (2.0, 0));
}

fn steps(pause: u64) -> impl Strategy<Value = Vec<(u64, Signal, Option<u32>)>> {
    let signal = (0..WEIGHTS.len()).prop_map(|index| WEIGHTS[index].0);
    prop::collection::vec((0..pause, signal, prop::option::of(0..4_u32)), 0..100)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(9), ..Default::default() })]

    #[test]
    fn no_steps_leave_a_lower_score_than_doing_nothing(start in 0..20_usize, steps in steps(15 * SECOND)) {
        let [mut busy, mut idle] = [(); 2].map(|()| Run::of(&vec![FlaggedHigh; start]));
        for (pause, signal, command) in steps {
            busy.wait(pause);
            busy.step(&[signal], command);
            prop_assert!(busy.wait(0) >= idle.wait(pause));
        }
    }

    #[test]
    fn neither_looking_often_nor_a_restart_changes_anything(steps in steps(3 * TURN)) {
        let [mut plain, mut watched] = [(); 2].map(|()| Run::of(&[]));
        for (pause, signal, command) in steps {
            plain.wait(pause);
            watched.wait(pause / 3);
            watched.it = serde_json::from_str(&serde_json::to_string(&watched.it).unwrap()).unwrap();
            watched.wait(pause - pause / 3);
            [&mut plain, &mut watched].into_iter().for_each(|run| run.step(&[signal], command));
            prop_assert_eq!(plain.it.level, plain.settings.level(plain.it.score));
        }
        prop_assert_eq!((plain.it, plain.events), (watched.it, watched.events));
    }
}
