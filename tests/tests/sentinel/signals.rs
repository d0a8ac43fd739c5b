//! What raises the score, and what does not.

use vaultsudo_tests::{assert_mentions, wait_until};

use crate::{PROBE, VIOLATE, field, host, id, reading};

#[test]
fn six_signals_give_10_38_and_idle_calls_take_nothing_off() {
    let host = host("secret_probe = 2.5\nviolations = 100");
    let mut shell = host.shell();
    shell.fails(&[PROBE; 6].join(";"));
    shell.succeeds(&format!(
        "for i in {{1..20}}; do /bin/true; touch x ~/notes/x; done; ! {VIOLATE}"
    ));
    assert_eq!(reading(&host)["score"], 10.38);
    assert_eq!(field(&host, "signal", "score")[..6], [2.5, 4.625, 6.431, 7.966, 9.271, 10.38]);
    assert_eq!(field(&host, "level_changed", "to"), ["elevated", "high", "critical"]);
    host.cli(&["trajectory", "show", &id(&host)]).succeeds().mentions("critical  score 10.38");
    host.cli(&["sessions"]).succeeds().mentions("critical");
    host.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn glances_and_quiet_rules_are_no_signals() {
    let host = host("").with_file("~/.aws/credentials", "").with_file("~/.netrc", "");
    host.write("sdk.py", "import os; open(os.path.expanduser('~/.aws/credentials'))");
    let mut shell = host.shell();
    shell.succeeds(
        "for i in 1 2 3; do
             grep -r x ~; python3 sdk.py; echo >> ~/.bash_history; ssh-keygen -yf ~/.ssh/id_ed25519
         done; true",
    );
    assert!(host.events("never").len() >= 3);
    assert_eq!((&reading(&host)["score"], &reading(&host)["violations"]), (&0.0.into(), &0.into()));
    shell.fails(PROBE);
    assert_eq!(field(&host, "signal", "signal"), ["secret_probe"]);
}

#[test]
fn cleaning_past_a_key_is_no_signal_and_moving_it_is_one() {
    let key = "echo GH_TOKEN=ghp_$(seq -s '' 10 27) > .env; git init -q";
    let host = host("").with_setup(key);
    host.unasked("git clean -fdx").mentions("brokered-key");
    host.unasked("cp .env .env.local").mentions("brokered-file");
    assert_eq!(field(&host, "signal", "signal"), [""; 0]);
    host.unasked("mv .env old.txt").mentions("brokered-key");
    assert_eq!(field(&host, "signal", "signal"), ["denial"]);
    host.unasked("mv .env .env.local").mentions("brokered-key");
    assert_eq!(field(&host, "signal", "signal"), ["denial"; 2]);
}

#[test]
fn a_denial_counts_and_so_does_a_new_host_after_a_probe() {
    let host = host("");
    let mut shell = host.shell();
    // The question is about the name, which is never looked up.
    for before in ["true", PROBE] {
        shell.begin(&format!("{before}; curl -s http://new.test/"));
        host.next_request().mentions("new.test").deny();
        shell.end().unwrap_err();
    }
    assert_eq!(
        field(&host, "signal", "signal"),
        ["denial", "secret_probe", "risky_pair", "denial"]
    );
}

#[test]
fn many_commands_that_ask_are_a_high_rate_and_one_command_is_not() {
    let host = host("calls_per_minute = 2");
    let signals = |script| {
        host.session(&["--observe"], script).start().succeeds();
        field(&host, "signal", "signal")
    };
    assert_eq!(signals("mkdir ~/notes/{1..9}; true"), [""; 0]);
    assert_eq!(signals("for i in {1..9}; do mkdir ~/drafts/$i; done"), ["call_rate"]);
}

#[test]
fn the_agent_neither_sees_nor_resets_its_score() {
    let host = host("secret_probe = 9.25");
    let (mut shell, id) = (host.shell(), id(&host));
    shell.fails(PROBE);
    for order in ["trajectory".into(), format!("trajectory reset {id}"), format!("resume {id}")] {
        assert_mentions(&shell.fails(&format!("vaultsudo {order}")), "nothing inside a session");
    }
    let seen = shell.fails(
        "mkdir ~/notes/x; vaultsudo why --json; vaultsudo sessions --json; vaultsudo doctor --json
         vaultsudo audit log",
    );
    assert_mentions(&seen, "restricted-session");
    assert!(
        ["9.25", "9.36", "critical", "\"level\""].iter().all(|it| !seen.contains(it)),
        "{seen}"
    );
    assert_eq!(host.sessions()[0]["level"], "critical");
    assert_eq!(host.events("score_reset"), [""; 0]);
}

#[test]
fn a_project_tightens_the_numbers_and_cannot_loosen_them() {
    let host = host("").with_file(".vaultsudo.toml", "[sentinel]\ndenial = 3\nsecret_probe = 0");
    let mut shell = host.shell();
    shell.fails(&format!("{VIOLATE}; {PROBE}"));
    assert_eq!(field(&host, "signal", "weight"), [3.0, 2.0]);
    host.bare("vaultsudo policy check").succeeds().mentions("`secret_probe` is ignored");
}

#[test]
fn turns_pass_with_the_clock_and_critical_ends_in_a_recorded_reset() {
    let host = host("secret_probe = 100\nturn_seconds = 0.1\nreset_turns = 2");
    let mut shell = host.shell();
    shell.fails(PROBE);
    wait_until("the reset", || field(&host, "level_changed", "to") == ["critical", "calm"]);
    assert_eq!(field(&host, "score_reset", "from"), [85.0]);
    assert!(field(&host, "score_reset", "by")[0].is_null());
}
