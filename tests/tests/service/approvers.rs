//! The registry takes an administrator's password, and no password meets a demand.

use vaultsudo_tests::assert_mentions;

use crate::bus::approve;
use crate::container::Container;
use crate::terminal::Terminal;

#[test]
fn a_users_password_neither_adds_an_approver_nor_stands_in_for_one() {
    let system = Container::serving();
    system.sh("usermod -aG sudo alex");
    let sam = Terminal::log_in(&system, "sam");
    for (password, status) in [("sam-password", 1), ("alex-password", 0)] {
        assert_eq!(system.events("approver"), [""; 0]);
        sam.start("vaultsudo approver add kim --for sam");
        assert_mentions(&sam.asks_for_a_password(), "approver kim added for uid 1000");
        sam.types(password);
        assert_eq!(sam.status(), status);
    }

    let rule = "rule = [{ name = 'r', verdict = 'ask', write = ['~/ledger'], hardware = true }]";
    std::fs::write(system.path("/etc/vaultsudo/policy.d/r.toml"), rule).unwrap();
    let [ledger, _] = ["ledger", "notes"].map(|name| system.give("sam", name));
    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");
    session.start("rm ~/ledger; rm ~/notes");
    let request = system.request("ledger");
    assert_eq!(sam.run(&approve(&request)), 1);
    assert_mentions(&sam.screen(), "by hardware key");
    system.sh(&format!("vaultsudo deny {}", request.id));
    // The first dialog is the next request's.
    assert_mentions(&desktop.asks_for_a_password(), "notes");
    assert!(!desktop.screen().contains("delete ~/ledger") && ledger.exists());
}
