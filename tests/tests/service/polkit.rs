//! Passwords, prompts and administrators' rules.

use std::fs;

use vaultsudo_tests::{assert_mentions, wait_until};

use crate::container::Container;
use crate::terminal::Terminal;

#[test]
fn the_prompt_approves_only_with_the_right_password_each_time() {
    let system = Container::serving();
    let (draft, notes) = (system.give("sam", "draft.txt"), system.give("sam", "notes.txt"));
    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");

    session.start("rm ~/draft.txt");
    desktop.asks_for_a_password();
    desktop.types("sam-password");
    assert_eq!(session.status(), 0);
    assert!(!draft.exists());

    let refusals: [&dyn Fn(); 2] = [&|| desktop.types("alex-password"), &|| desktop.presses("C-c")];
    for refuse in refusals {
        session.start("rm ~/notes.txt");
        let request = system.request("notes.txt");
        desktop.asks_for_a_password();
        refuse();
        assert_eq!(system.decision(&request), "denied by 1000 via prompt with polkit");
        assert_eq!(session.status(), 1);
        assert_mentions(&session.screen(), "denied: delete ~/notes.txt");
        assert!(notes.exists());
    }
}

#[test]
fn with_no_agent_a_request_waits_for_a_password_in_another_terminal() {
    let system = Container::serving();
    let notes = system.give("sam", "notes.txt");
    let session = Terminal::in_session(&system, "sam");
    session.start("rm ~/notes.txt");
    let request = system.request("notes.txt");
    system.assert_open(&request);
    let approve = format!("vaultsudo approve {}", request.id);

    assert_eq!(Terminal::log_in(&system, "alex").run(&approve), 1);
    let other = Terminal::log_in(&system, "sam");
    assert_eq!(other.run(&format!("setsid --wait {approve} </dev/null")), 1);
    assert_mentions(&other.screen(), "nothing here can ask for your password");
    other.start(&approve);
    other.asks_for_a_password();
    other.types("wrong");
    assert_eq!(other.status(), 1);
    system.assert_open(&request);
    assert!(notes.exists());

    other.start(&approve);
    assert_mentions(&other.asks_for_a_password(), "wants to delete ~/notes.txt");
    other.types("sam-password");
    assert_eq!((other.status(), session.status()), (0, 0));
    assert!(!notes.exists());
    assert_eq!(system.decision(&request), "approved by 1000 via socket with polkit");
}

#[test]
fn the_first_answer_dismisses_the_other_prompt() {
    let system = Container::serving();
    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");
    let other = Terminal::log_in(&system, "sam");
    let ask_in_both = |name: &str| {
        let file = system.give("sam", name);
        session.start(&format!("rm ~/{name}"));
        let request = system.request(name);
        assert_mentions(&desktop.asks_for_a_password(), name);
        other.start(&format!("vaultsudo approve {}", request.id));
        other.asks_for_a_password();
        (file, request)
    };

    let (file, request) = ask_in_both("first.txt");
    desktop.types("sam-password");
    assert_eq!((session.status(), other.status()), (0, 1));
    assert_mentions(&other.screen(), "already approved");
    assert_eq!(other.run("stty -a | grep ' echo '"), 0);
    assert_eq!(system.decision(&request), "approved by 1000 via prompt with polkit");
    assert!(!file.exists());

    let (file, request) = ask_in_both("second.txt");
    other.types("sam-password");
    assert_eq!((session.status(), other.status()), (0, 0));
    assert_eq!(system.decision(&request), "approved by 1000 via socket with polkit");
    assert!(!file.exists());
    // The text agent hears nothing while it reads a password, so polkit's log is the witness.
    wait_until("polkit to end the desktop's prompt", || {
        system.holds("journalctl -u polkit | grep 'FAILED to authenticate.*vaultsudo-run'")
    });

    // A password typed at the dead prompt must not answer a request that it did not name.
    let file = system.give("sam", "third.txt");
    session.start("rm ~/third.txt");
    let request = system.request("third.txt");
    system.assert_open(&request);
    desktop.types("sam-password");
    desktop.shows("AUTHENTICATION FAILED");
    system.sh("vaultsudo doctor");
    assert!(file.exists());
}

#[test]
fn an_administrators_rule_decides_one_kind_of_action() {
    const RULES: &str = r#"polkit.addRule(function (action, subject) {
        if (action.id == "org.vaultsudo.write" && action.lookup("path") == "/home/sam/diary.txt")
            return polkit.Result.YES;
        if (action.id == "org.vaultsudo.connect")
            return polkit.Result.NO;
    });"#;
    let system = Container::boot();
    fs::write(system.path("/etc/polkit-1/rules.d/50-test.rules"), RULES).unwrap();
    system.sh("systemctl restart polkit; systemctl start vaultsudo");
    let session = Terminal::in_session(&system, "sam");
    let diary = system.path("/home/sam/diary.txt");

    assert_eq!(session.run("echo dear > ~/diary.txt"), 0);
    assert_eq!(fs::read_to_string(&diary).unwrap(), "dear\n");
    assert_eq!(session.run("busctl list"), 1);
    assert_mentions(&session.screen(), "denied: connect");

    for (command, wish) in [("rm ~/diary.txt", "delete"), ("echo > ~/other.txt", "create")] {
        session.start(command);
        let request = system.request(wish);
        system.assert_open(&request);
        system.sh(&format!("vaultsudo deny {}", request.id));
        assert_eq!(session.status(), 1);
    }
    assert!(diary.exists() && !system.path("/home/sam/other.txt").exists());
}

#[test]
fn roots_session_is_not_approved_by_being_roots() {
    let system = Container::serving();
    let notes = system.give("root", "notes.txt");
    let session = Terminal::in_session(&system, "root");
    session.start("rm ~/notes.txt");
    let request = system.request("notes.txt");
    system.assert_open(&request);
    assert!(notes.exists());

    system.sh(&format!("vaultsudo approve {}", request.id));
    wait_until("the delete", || !notes.exists());
    assert_eq!(system.decision(&request), "approved by 0 via socket with peer_credentials");
}

#[test]
fn in_the_agents_own_terminal_approving_takes_the_code_and_the_password() {
    let system = Container::serving();
    let notes = system.give("sam", "notes.txt");
    let session = Terminal::in_session(&system, "sam");
    session.start("rm ~/notes.txt");
    let request = system.request("notes.txt");
    session.presses("C-]");
    let reach_the_prompt = || {
        session.shows("y approve once");
        session.presses("y");
        let screen = session.shows("Type ");
        session.types(&screen.split_once("Type ").unwrap().1[..4]);
        assert_mentions(&session.asks_for_a_password(), "wants to delete ~/notes.txt");
    };

    let refusals: [&dyn Fn(); 2] = [&|| session.types("wrong"), &|| session.presses("C-c")];
    for refuse in refusals {
        reach_the_prompt();
        refuse();
        session.shows("Press Enter to go on");
        system.assert_open(&request);
        session.types("");
    }
    reach_the_prompt();
    session.types("sam-password");
    session.shows(": approved.");
    session.presses("q");
    assert_eq!(session.status(), 0);
    assert!(!notes.exists() && !session.screen().contains("password"));
    assert_eq!(system.decision(&request), "approved by 1000 via socket with polkit");
}

#[test]
fn the_prompt_grants_a_connection_for_the_session_and_says_so() {
    let system = Container::serving();
    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");
    session.start("busctl list >/dev/null");
    let dialog = desktop.asks_for_a_password().replace('\n', "");
    assert_mentions(&dialog, "for the rest of this session");
    desktop.types("sam-password");
    assert_eq!((session.status(), session.run("busctl list >/dev/null")), (0, 0));
    assert_eq!(system.events("asked").len(), 1);
}

#[test]
fn an_administrator_can_forbid_lasting_grants_and_observing() {
    const RULES: &str = r#"polkit.addRule(function (action, subject) {
        if (action.id == "org.vaultsudo.observe" && subject.user == "sam")
            return polkit.Result.NO;
        if (action.lookup("reach") == "always")
            return polkit.Result.NO;
        if (action.lookup("reach") == "for" && action.lookup("seconds") == "300")
            return polkit.Result.YES;
    });"#;
    let system = Container::boot();
    fs::write(system.path("/etc/polkit-1/rules.d/50-test.rules"), RULES).unwrap();
    system.sh("systemctl restart polkit; systemctl start vaultsudo");
    let (sam, observe) = (Terminal::log_in(&system, "sam"), "vaultsudo-run --observe true");
    assert_eq!(Terminal::log_in(&system, "alex").run(observe), 0);
    assert_eq!(sam.run(observe), 125);
    assert_mentions(&sam.screen(), "does not allow --observe");

    let session = Terminal::in_session(&system, "sam");
    session.start("echo > ~/notes.txt");
    let approve = format!("vaultsudo approve {}", system.request("notes.txt").id);
    assert_eq!(sam.run(&format!("{approve} --always")), 1);
    assert_eq!((sam.run(&format!("{approve} --for 5m")), session.status()), (0, 0));
}

#[test]
fn the_prompt_shows_a_statement_whole_and_approves_it_once() {
    // The container has no PostgreSQL. This lets the client in, and answers two statements.
    const SERVER: &str = r"head -c 18 >/dev/null; printf 'R\0\0\0\10\0\0\0\0'
        for _ in 1 2; do printf 'Z\0\0\0\5I'; head -c 32 >/dev/null; done
        printf 'Z\0\0\0\5I'; cat >/dev/null";
    let system = Container::serving();
    fs::write(system.path("/srv/database"), SERVER).unwrap();
    system.sh("systemd-run systemd-socket-activate -l 127.0.0.1:6543 --inetd -a sh /srv/database");
    wait_until("the server", || system.holds("grep -q ':198F 00000000:0000 0A' /proc/net/tcp"));
    let long = format!("delete from padded /*{}*/", " ".repeat(1000));
    let mut wire = b"\0\0\0\x12\0\x03\0\0user\0sam\0\0".to_vec();
    for text in ["delete from t\nwhere id = 1", "delete from t\nwhere id = 2", &long] {
        let length = (text.len() as u32 + 5).to_be_bytes();
        wire.extend([&b"Q"[..], &length, text.as_bytes(), b"\0"].concat());
    }
    fs::write(system.path("/home/sam/shop/wire"), wire).unwrap();

    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");
    session.start("exec 3<>/dev/tcp/127.0.0.1/6543; cat wire >&3; cat <&3 >/dev/null");
    let approve = |part: &str| {
        desktop.shows(part);
        desktop.asks_for_a_password();
        desktop.types("sam-password");
    };
    approve("for the rest of this session");
    approve(r"exactly these values. It sends: +delete from t\n+where id = 1");
    approve(r"exactly these values. It sends: +delete from t\n+where id = 2");
    system.assert_open(&system.request("padded"));
    assert!(!desktop.screen().contains("padded"));
    assert_eq!(system.events("granted").len(), 1);
}
