//! Lifting a freeze takes a password, and the hardened daemon can freeze at all.

use vaultsudo_tests::wait_for;

use crate::container::Container;
use crate::terminal::Terminal;

#[test]
fn resuming_a_frozen_session_takes_the_right_password() {
    let system = Container::serving();
    let rule = "rule = [{ name = 'vault', verdict = 'never', write = ['~/vault'] }]";
    std::fs::write(system.path("/etc/vaultsudo/policy.d/vault.toml"), rule).unwrap();
    let session = Terminal::in_session(&system, "sam");
    session.start("for i in 1 2 3; do mkdir ~/vault; done; true");
    session.shows("is frozen");
    let started = wait_for("its record", || system.events("session_started").pop());
    let resume = format!("vaultsudo resume {}", started["session"]["id"].as_str().unwrap());

    let other = Terminal::log_in(&system, "sam");
    for (password, status) in [("wrong", 1), ("sam-password", 0)] {
        assert_eq!(system.events("resumed"), [""; 0]);
        other.start(&resume);
        other.asks_for_a_password();
        other.types(password);
        assert_eq!(other.status(), status);
    }
    assert_eq!(session.status(), 0);
}
