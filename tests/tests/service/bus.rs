//! The D-Bus interface, and that neither it nor the socket takes an answer from a session.

use std::fs;

use vaultsudo_tests::assert_mentions;

use crate::container::{Container, Request};
use crate::terminal::Terminal;

const CALL: &str = "busctl call org.vaultsudo.Daemon1 /org/vaultsudo/Daemon1 org.vaultsudo.Daemon1";

pub fn approve(request: &Request) -> String {
    format!("{CALL} Approve ss {} {}", request.id, request.hash)
}

#[test]
fn the_interface_lists_approves_and_denies() {
    let system = Container::serving();
    let notes = system.give("sam", "notes.txt");
    let session = Terminal::in_session(&system, "sam");
    let (sam, alex) = (Terminal::log_in(&system, "sam"), Terminal::log_in(&system, "alex"));

    session.start("rm ~/notes.txt");
    let request = system.request("notes.txt");
    assert_eq!(sam.run(&format!("{CALL} Pending")), 0);
    for part in [&request.id, &request.hash, "wants to delete ~/notes.txt"] {
        assert_mentions(&sam.screen(), part);
    }
    assert_eq!(alex.run(&format!("{CALL} Pending")), 0);
    assert!(!alex.screen().contains("notes.txt"));
    let deny = format!("{CALL} Deny ss {} 'keep my notes'", request.id);
    assert_eq!(alex.run(&deny), 1);
    assert_eq!(sam.run(&deny), 0);
    assert_eq!(session.status(), 1);
    assert_mentions(&session.screen(), "keep my notes");
    assert!(notes.exists());

    session.start("rm ~/notes.txt");
    let request = system.request("notes.txt");
    assert_eq!(sam.run(&approve(&request)), 1);
    assert_mentions(&sam.screen(), "nothing here can ask for your password");
    let other_action = Request { id: request.id.clone(), hash: "1".repeat(64) };
    assert!(!system.holds(&approve(&other_action)));
    system.assert_open(&request);

    // The shell starts an agent for itself, waits for it to register, and becomes the caller.
    let agent = "pkttyagent --process $$ --notify-fd 3 3>&1 >/dev/tty";
    sam.start(&format!("bash -c 'read < <(exec {agent}); exec {}'", approve(&request)));
    assert_mentions(&sam.asks_for_a_password(), "wants to delete ~/notes.txt");
    sam.types("sam-password");
    assert_eq!(session.status(), 0);
    assert!(!notes.exists());
    assert_eq!(system.decision(&request), "approved by 1000 via dbus with polkit");
}

#[test]
fn nothing_in_a_session_can_approve() {
    // So that only being inside a session stands in the way, sam's own calls need no password.
    const RULES: &str = r#"polkit.addRule(function (action, subject) {
        if (action.id == "org.vaultsudo.delete" && subject.user == "sam") {
            var command = polkit.spawn(["/bin/cat", "/proc/" + subject.pid + "/comm"]);
            if (command.trim() != "vaultsudo-run")
                return polkit.Result.YES;
        }
    });"#;
    let system = Container::boot();
    fs::write(system.path("/etc/polkit-1/rules.d/50-test.rules"), RULES).unwrap();
    system.sh("systemctl restart polkit; systemctl start vaultsudo");

    for (user, outcome) in [
        ("sam", "approved by 1000 via dbus with polkit"),
        ("root", "approved by 0 via dbus with peer_credentials"),
    ] {
        let notes = system.give(user, "notes.txt");
        let session = Terminal::in_session(&system, user);
        session.start("(rm ~/notes.txt &)");
        // Neither the prompt nor the notice may land on the next command's screen.
        session.shows("inside [0]>");
        session.shows("Ctrl-]");
        let request = system.request("notes.txt");
        let earlier = system.events("trespass").len();

        assert_eq!(session.run(&format!("vaultsudo approve {}", request.id)), 1);
        assert_mentions(&session.screen(), "nothing inside a session may approve");
        session.start(&approve(&request));
        system.sh(&format!("vaultsudo approve {}", system.request("system_bus_socket").id));
        assert_eq!(session.status(), 1);
        assert_mentions(&session.screen(), "nothing inside a session may approve");
        assert_eq!(system.events("trespass").len(), earlier + 2);
        system.assert_open(&request);
        assert!(notes.exists());

        assert_eq!(Terminal::log_in(&system, user).run(&approve(&request)), 0);
        assert_eq!(system.decision(&request), outcome);
    }
}

#[test]
fn the_interface_grants_and_revokes_and_the_service_can_write_a_rule() {
    let system = Container::serving();
    let notes = system.give("sam", "notes.txt");
    let session = Terminal::in_session(&system, "sam");
    session.start("echo 1 > ~/notes.txt");
    let Request { id, hash } = system.request("notes.txt");
    assert!(!system.holds(&format!("{CALL} Grant ssst {id} {hash} forever 0")));
    system.sh(&format!("{CALL} Grant ssst {id} {hash} always 0"));
    assert_eq!((session.status(), session.run("echo 2 > ~/notes.txt")), (0, 0));
    assert_eq!(fs::read_to_string(notes).unwrap(), "2\n");

    let file = system.path(&format!("/etc/vaultsudo/policy.d/granted/{id}.toml"));
    assert!(file.exists());
    assert_mentions(&system.sh(&format!("{CALL} Grants")), "may change /home/sam/notes.txt");
    assert_eq!(Terminal::log_in(&system, "sam").run(&format!("{CALL} Revoke s {id}")), 0);
    assert!(!file.exists());
    session.start("echo 3 > ~/notes.txt");
    system.request("notes.txt");
}

#[tokio::test]
async fn the_bus_passes_no_descriptor_to_the_daemon() {
    let system = Container::serving();
    let bus = zbus::connection::Builder::address(&*system.bus()).build().await.unwrap();
    let file = fs::File::open("/dev/null").unwrap();
    let is_turned_away = async |name| {
        let body = zbus::Fd::from(&file);
        let reply =
            bus.call_method(Some(name), "/", Some("org.freedesktop.DBus.Peer"), "Ping", &body);
        reply.await.is_err_and(|error| error.to_string().contains("Rejected send message"))
    };
    assert!(is_turned_away("org.vaultsudo.Daemon1").await);
    assert!(!is_turned_away("org.freedesktop.systemd1").await);
}
