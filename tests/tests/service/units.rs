//! The service under systemd: starting, the journal, and restarts.

use serde_json::Value;
use vaultsudo_tests::{assert_mentions, example, wait_for, wait_until};

use crate::container::Container;
use crate::terminal::Terminal;

#[test]
fn a_typed_password_finishes_a_held_delete_and_the_journal_shows_it() {
    let system = Container::boot();
    let notes = system.give("sam", "notes.txt");
    let sam = Terminal::log_in(&system, "sam");
    sam.start("systemctl start vaultsudo");
    sam.asks_for_a_password();
    sam.types("root-password");
    assert_eq!(sam.status(), 0);
    assert_eq!(sam.run("vaultsudo doctor"), 0);
    assert_mentions(&sam.screen(), "approvals are authenticated");

    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");
    session.start("rm ~/notes.txt");
    let prompt = desktop.asks_for_a_password();
    for part in ["org.vaultsudo.delete", "wants to delete ~/notes.txt", "rm /home/sam/notes.txt"] {
        assert_mentions(&prompt, part);
    }
    let request = system.request("notes.txt");
    assert!(notes.exists());
    desktop.types("sam-password");
    assert_eq!(session.status(), 0);
    assert!(!notes.exists());
    assert_eq!(system.decision(&request), "approved by 1000 via prompt with polkit");

    let journal = "journalctl -u vaultsudo --all -o json VAULTSUDO_EVENT=decided";
    let journal = format!("{journal} VAULTSUDO_REQUEST={}", request.id);
    let entry: Value = wait_for("the journal", || serde_json::from_str(&system.sh(&journal)).ok());
    let field = |name: &str| entry[name].as_str().unwrap_or_else(|| panic!("no {name}: {entry}"));
    assert_eq!(field("VAULTSUDO_OUTCOME"), "approved");
    assert_eq!(field("VAULTSUDO_UID"), "1000");
    assert_eq!(field("VAULTSUDO_ACTION_HASH"), request.hash);
    assert_mentions(field("VAULTSUDO_RECORD"), field("VAULTSUDO_SIGNATURE"));
    assert_mentions(&system.sh("cat /var/lib/vaultsudo/audit/*.jsonl"), field("VAULTSUDO_RECORD"));
    assert_mentions(field("MESSAGE"), "delete ~/notes.txt");
    assert_mentions(&system.sh("journalctl -u vaultsudo"), field("MESSAGE"));
    assert_eq!(sam.run("vaultsudo audit verify"), 0);
}

#[test]
fn a_session_outlasts_restarts_and_can_ask_again() {
    let system = Container::serving();
    system.sh("cp -a /var/lib/vaultsudo /early");
    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");

    for units in ["vaultsudo", "vaultsudo-launcher", "vaultsudo vaultsudo-launcher"] {
        let notes = system.give("sam", "notes.txt");
        system.sh(&format!("systemctl restart {units}"));
        session.start("rm ~/notes.txt");
        desktop.asks_for_a_password();
        desktop.types("sam-password");
        assert_eq!(session.status(), 0, "after a restart of {units}");
        assert!(!notes.exists());
        system.sh("vaultsudo doctor");
    }

    let notes = system.give("sam", "notes.txt");
    system.sh("systemctl stop vaultsudo");
    assert_eq!(session.run("touch work.txt"), 0);
    assert_eq!(session.run("rm ~/notes.txt"), 1);
    assert!(notes.exists() && system.path("/home/sam/shop/work.txt").exists());
    system.sh("systemctl start vaultsudo; vaultsudo audit verify");
    the_journals_checkpoints_expose_a_chain_that_is_put_back(&system);
}

/// Shares a container, since booting one is slow. `/early` is a copy of the daemon's state.
fn the_journals_checkpoints_expose_a_chain_that_is_put_back(system: &Container) {
    // journald can learn a sender's unit only while that runs, and this one has just started.
    let heard = "journalctl -q _SYSTEMD_UNIT=vaultsudo.service \
                 _PID=$(systemctl show -P MainPID vaultsudo) | grep .";
    wait_until("journald to know the daemon", || system.holds(heard));
    system.sh("systemctl stop vaultsudo");
    let last = system.sh("cat /var/lib/vaultsudo/audit/*.jsonl").lines().count();
    let fetch = example("fleet", "journalctl");
    wait_until("the checkpoint of the stop", || {
        system.sh(&format!("{fetch} cat web1.checkpoints")).contains(&format!(r#""seq":{last},"#))
    });
    let verify = "vaultsudo audit verify --checkpoint web1.checkpoints";
    for form in ["-o cat", "-o json", "-o short -q"] {
        let findings = system.sh(&format!("{} {verify}", fetch.replace("-o cat", form)));
        assert_mentions(&findings, &format!("up to record {last} it is as it was"));
    }

    system.sh("cd /var/lib/vaultsudo; rm -r audit state; cp -a /early/{audit,state} .; vaultsudo audit verify");
    assert_mentions(&system.sh(&format!("! {verify} 2>&1")), "rolled back, cut or replaced");
}

#[test]
fn the_sandbox_lets_the_daemon_open_the_tpm_and_it_never_ignores_one() {
    let system = Container::boot();
    // A second name for /dev/null, with the owner and mode that udev gives a TPM.
    system.sh("mknod -m 660 /dev/tpmrm0 c 1 3; chown sam:tss /dev/tpmrm0
         mkdir /run/systemd/system/vaultsudo.service.d; cd $_
         printf '[Service]\\nRestart=no\\nExecStartPre=sh -c \": <> /dev/tpmrm0\"' > open.conf
         systemctl daemon-reload");
    assert!(!system.holds("systemctl start vaultsudo"));
    // A busy journald may not learn the unit of a process that has already ended.
    let says_why = "journalctl -t vaultsudod | grep 'cannot anchor the chain.*/dev/tpmrm0'";
    wait_for("the journal", || system.holds(says_why).then_some(()));
    system.sh("echo 'tpm = \"off\"' > /etc/vaultsudo/tpm.toml; systemctl start vaultsudo");
}
