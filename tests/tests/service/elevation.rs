//! `sudo` in a session, with polkit and a system that can be changed.

use vaultsudo_tests::assert_mentions;

use crate::container::Container;
use crate::terminal::Terminal;

#[test]
fn sudo_takes_an_administrators_password_each_time() {
    let system = Container::serving();
    system.sh("usermod -aG sudo alex");
    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");
    let answer = |command: &str, password: &str| {
        session.start(&format!("sudo {command}"));
        let request = system.request(command);
        assert_mentions(&desktop.asks_for_a_password(), command);
        desktop.types(password);
        (session.status(), system.decision(&request))
    };

    assert_eq!(answer("useradd first", "sam-password").0, 1);
    assert!(!system.holds("id first"));
    let approved = (0, "approved by 1000 via prompt with administrator".to_owned());
    assert_eq!(answer("useradd second", "alex-password"), approved);
    assert!(system.holds("grep ^second: /etc/shadow"));
    assert_eq!(answer("systemctl restart systemd-logind", "alex-password"), approved);
    assert_eq!(answer("logger -t greet hello", "alex-password"), approved);
    assert_eq!(answer("systemd-cat -t greet echo hello", "alex-password"), approved);
    assert!(!system.holds("journalctl -t greet | grep hello"));
    assert_eq!(answer("rm /usr/local/libexec/vaultsudo/vaultsudod", "alex-password").0, 1);
    assert_mentions(&session.screen(), "vaultsudo-itself");
}
