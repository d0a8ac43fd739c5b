//! The courier's own units.

use std::fs;
use std::ops::RangeInclusive;

use vaultsudo_tests::{assert_mentions, wait_until};

use crate::container::Container;

/// Serves one request on its standard streams, and keeps the body.
const RECEIVER: &str = r#"
while IFS=$': \r' read -r name value && [ "$name" ]; do
    [ "${name,,}" = content-length ] && length=${value%$'\r'}
done
head -c "$length" >> /root/heard
printf 'HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n'"#;
const DYNAMIC_USERS: RangeInclusive<u32> = 61184..=65519;
const SETTINGS: &str = "version = 1
receiver = [{ name = 'fleet', kind = 'otlp', url = 'http://localhost:4318', export = 'records' }]";

#[test]
fn systemd_starts_the_courier_as_a_user_of_its_own_and_it_follows_the_daemon() {
    let system = Container::serving();
    let pids = "systemctl show --value -p MainPID 'vaultsudo-courier@*'";
    assert_eq!(system.sh(pids).trim(), "");
    fs::write(system.path("/root/receiver"), RECEIVER).unwrap();
    system.sh(&format!(
        "echo 127.0.0.1 localhost > /etc/hosts
         systemd-run systemd-socket-activate -l 127.0.0.1:4318 --accept --inetd bash /root/receiver
         umask 077; echo \"{SETTINGS}\" > /etc/vaultsudo/private/courier.toml"
    ));
    let has_heard = |starts: usize| {
        let heard = fs::read_to_string(system.path("/root/heard")).unwrap_or_default();
        heard.matches("vaultsudo.daemon_started").count() >= starts
    };
    wait_until("the first start's record", || has_heard(1));
    let uid = system.sh(&format!("stat -c %u /proc/$({pids})/task"));
    assert!(DYNAMIC_USERS.contains(&uid.trim().parse().unwrap()), "{uid}");
    assert_eq!(system.sh("stat -c %a /etc/vaultsudo/private").trim(), "700");

    system.sh("systemctl restart vaultsudo");
    wait_until("the second start's record", || has_heard(2));
    assert_mentions(&system.sh("vaultsudo alert test"), "took it");
    system.sh("systemctl stop vaultsudo");
    wait_until("the courier to end", || system.sh(pids).trim().is_empty());
}
