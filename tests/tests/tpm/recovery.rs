//! Beginning again leaves the old chain whole, and is the new chain's first record.

use vaultsudo_tests::{Host, Signal, assert_mentions};

use crate::rig::{AGREES, Rig, Swtpm, anchored, approve_a_delete};

const RECOVER: [&str; 4] = ["audit", "recover", "--reason", "new board\x1b[2J"];

#[test]
fn after_a_new_tpm_the_old_chain_is_kept_and_the_new_one_names_it() {
    let (host, tpm) = anchored("");
    approve_a_delete(&host);
    host.cli(&RECOVER).fails().mentions("Stop that vaultsudod first");
    host.stop_daemon(Signal::TERM);
    let (old_key, old) = (host.file("audit.pub"), host.verify().succeeds().text());
    tpm.remove();
    let _tpm = Swtpm::start(&host, "other");

    host.bare("vaultsudo audit recover --reason mine").fails();
    host.cli(&["audit", "recover", "--reason", " "]).fails().mentions("reason");
    host.cli(&RECOVER).succeeds().mentions("state/retired/");
    host.start_daemon();
    let first = &host.cli(&["audit", "log", "--json"]).succeeds().list()[0]["event"];
    assert_mentions(&old_key, first["old_key"].as_str().unwrap());
    assert_mentions(&old, first["old_head"].as_str().unwrap());
    assert_mentions(first["finding"].as_str().unwrap(), "another TPM");

    host.restart();
    assert_eq!(host.events("recovered").len(), 1);
    let report = host.verify().succeeds().mentions(AGREES).mentions("began by a recovery").text();
    assert!(report.contains("new board") && !report.contains('\x1b'));
    host.sh("VAULTSUDO_ROOT=$(echo state/retired/*) vaultsudo audit verify --no-tpm")
        .succeeds()
        .mentions(first["old_head"].as_str().unwrap());
}

#[test]
fn a_machine_that_lost_its_tpm_goes_on_with_a_key_file_and_says_so() {
    let (host, tpm) = anchored("");
    host.stop_daemon(Signal::TERM);
    tpm.remove();
    host.sh("rm tpm.toml").succeeds();
    host.cli(&RECOVER).succeeds();
    host.start_daemon();
    host.verify().succeeds().mentions("began by a recovery").mentions("no TPM anchors it");
}

#[test]
fn the_old_chain_cannot_be_put_back_to_hide_a_recovery() {
    let (host, _tpm) = anchored("");
    host.stop_daemon(Signal::TERM);
    host.back_up();
    host.cli(&RECOVER).succeeds();
    host.restore();
    host.verify().fails().mentions("was deleted");
}

#[test]
fn a_recovery_that_was_cut_short_stops_the_daemon_until_it_is_finished() {
    let host = Host::new();
    host.stop_daemon(Signal::TERM);
    let old = host.verify().succeeds().text();
    host.sh("strace -o /dev/null -P $PWD/state/audit.head -e inject=/^rename:signal=KILL \
             vaultsudo audit recover --reason first")
        .fails();
    host.will_not_start().mentions("recovery was cut short");
    host.cli(&RECOVER).succeeds();
    host.start_daemon();
    assert_eq!(host.events("recovered")[0]["reason"], "first");
    let kept = host.sh("VAULTSUDO_ROOT=$(echo state/retired/*) vaultsudo audit verify").succeeds();
    assert_eq!(kept.text(), old);
}

#[test]
fn a_bundle_says_where_the_key_is_kept_and_that_the_chain_began_by_a_recovery() {
    let host = Host::new();
    let report = || {
        let script = "rm -f /srv/bundle; vaultsudo audit export /srv/bundle
            vaultsudo audit verify /srv/bundle --key audit.pub";
        host.sh(script).succeeds()
    };
    assert!(!report().mentions("in a file, with no TPM").text().contains("warning"));
    let _tpm = Swtpm::start(&host, "chip");
    host.configure("");
    host.stop_daemon(Signal::TERM);
    host.cli(&RECOVER).succeeds();
    host.start_daemon();
    let report = report().mentions("sealed to a TPM");
    let report = report.mentions("warning: the chain began by a recovery: new board");
    assert!(!report.text().contains('\x1b'));
}
