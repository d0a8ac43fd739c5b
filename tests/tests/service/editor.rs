//! Loosening policy with the page's token takes a password.

use vaultsudo_tests::assert_mentions;

use crate::container::Container;
use crate::terminal::Terminal;

/// Reviews a rule that allows, and saves it. The container has no curl.
const SAVE: &str = r#"
post() {
    exec 3<>/dev/tcp/127.0.0.1/7707
    printf 'POST /api/policy/%s HTTP/1.0\r\nHost: localhost:7707\r\n' "$1" >&3
    printf 'Authorization: Bearer %s\r\n' "$(vaultsudo web token)" >&3
    printf 'Content-Length: %s\r\n\r\n%s' ${#2} "$2" >&3
    cat <&3
}
change="\"file\": \"user\", \"text\": \"rule = [{name = 'a', verdict = 'allow', write = ['~/a']}]\""
seal=$(post review "{$change}" | grep '"needs":"password"' | grep -o '"seal":"[0-9a-f]*"')
post save "{$change, $seal}" | grep ' 200 OK'
"#;

#[test]
fn loosening_with_a_token_takes_the_right_password() {
    let system = Container::serving();
    std::fs::write(system.path("/home/sam/save"), SAVE).unwrap();
    let file = system.path("/home/sam/.config/vaultsudo/policy.d/local.toml");
    let server = Terminal::log_in(&system, "sam");
    server.start("vaultsudo web");
    server.shows("for scripts");
    let desktop = Terminal::with_agent_for(&system, "sam", "vaultsudo-web");

    let script = Terminal::log_in(&system, "sam");
    for (password, status) in [("wrong", 1), ("sam-password", 0)] {
        assert!(!file.exists());
        script.start("bash ~/save");
        assert_mentions(&desktop.asks_for_a_password(), "local.toml");
        desktop.types(password);
        assert_eq!(script.status(), status);
    }
    assert!(file.exists());
    assert_eq!(system.events("policy_saved")[0]["proof"], "polkit");
}
