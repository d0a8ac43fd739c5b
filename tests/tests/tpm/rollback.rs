//! The TPM's counter tells the latest chain from an older copy.

use std::fs;

use vaultsudo_tests::{Host, Signal, assert_mentions, wait_until};

use crate::rig::{AGREES, ROLLED_BACK, Rig, Swtpm, anchored, approve_a_delete};

/// Has a delete approved, and then puts back the folder from before it. The daemon stays stopped.
fn roll_back(host: &Host) {
    host.stop_daemon(Signal::TERM);
    host.back_up();
    host.start_daemon();
    approve_a_delete(host);
    host.stop_daemon(Signal::TERM);
    host.verify().succeeds();
    host.restore();
    assert!(host.events("decided").is_empty());
}

/// Also after the daemon has gone on writing, and whatever it remembers.
fn stays_caught(host: &Host) {
    host.verify().fails().mentions(ROLLED_BACK);
    host.start_daemon();
    assert_mentions(&host.doctor(), ROLLED_BACK);
    host.bare("vaultsudo audit verify").fails().mentions(ROLLED_BACK);
    host.cli(&["audit", "rotate"]).succeeds();
    host.restart();
    assert!(host.doctor().starts_with("FAILED"));
    host.cli(&["audit", "verify", "--no-tpm"]).fails().mentions(ROLLED_BACK);
}

#[test]
fn a_rollback_goes_unnoticed_without_a_tpm() {
    let host = Host::new();
    roll_back(&host);
    host.verify().succeeds().mentions("an older copy of the chain would pass too");
}

#[test]
fn a_rollback_of_the_whole_folder_is_caught() {
    let (host, _tpm) = anchored("");
    roll_back(&host);
    stays_caught(&host);
}

#[test]
fn a_rollback_is_caught_though_the_daemon_is_made_to_forget() {
    let (host, _tpm) = anchored("");
    roll_back(&host);
    host.sh("rm state/audit.counter").succeeds();
    host.start_daemon();
    host.verify().fails().mentions(ROLLED_BACK).mentions("is followed by checkpoint");
}

#[test]
fn a_rollback_to_before_the_tpm_is_caught() {
    let host = Host::new();
    let _tpm = Swtpm::start(&host, "chip");
    host.configure("");
    roll_back(&host);
    stays_caught(&host);
}

#[test]
fn a_copy_from_before_the_tpm_cannot_be_made_to_look_like_a_move_under_way() {
    let host = Host::new();
    let _tpm = Swtpm::start(&host, "chip");
    host.stop_daemon(Signal::TERM);
    host.back_up();
    // So the copy's key is not the one that moves.
    host.start_daemon();
    host.cli(&["audit", "rotate"]).succeeds();
    host.configure("");
    host.restart();
    host.stop_daemon(Signal::TERM);
    host.verify().succeeds().mentions(AGREES);
    host.sh("cp state/audit.counter state/audit.origin /srv").succeeds();
    host.restore();
    host.sh("cp /srv/audit.counter /srv/audit.origin state").succeeds();
    stays_caught(&host);
}

#[test]
fn a_rollback_to_before_the_first_checkpoint_is_caught() {
    let host = Host::new();
    let _tpm = Swtpm::start(&host, "chip");
    host.configure("");
    host.stop_daemon(Signal::TERM);
    // A crash leaves the note of the empty chain to be copied.
    host.sh("rm -r audit audit.pub state
        strace -f -o /dev/null -P $PWD/audit.pub.new -e inject=/^rename:signal=KILL \
            vaultsudod --root $PWD || true
        cp state/audit.head /srv/empty")
        .succeeds();
    host.start_daemon();
    host.stop_daemon(Signal::TERM);
    host.verify().succeeds().mentions(AGREES);
    host.sh("cp /srv/empty state/audit.head; truncate -s 0 audit/*.jsonl").succeeds();
    host.start_daemon();
    host.verify().fails().mentions(ROLLED_BACK).mentions("its first checkpoint");
}

#[test]
fn a_damaged_memory_of_the_counter_stops_no_checkpoint() {
    let (host, _tpm) = anchored("");
    let started = host.counter();
    host.sh("echo damaged > state/audit.counter").succeeds();
    approve_a_delete(&host);
    host.verify().succeeds().mentions("the counter does not cover the last");
    host.stop_daemon(Signal::TERM);
    assert_eq!(host.counter(), started + 1);
    assert!(!host.verify().succeeds().text().contains("does not cover"));
}

#[test]
fn a_cut_tail_is_caught_even_with_a_head_note_to_match() {
    let (host, _tpm) = anchored("");
    host.stop_daemon(Signal::TERM);
    host.sh("cp state/audit.head /srv/note; cat audit/*.jsonl | wc -c > /srv/length").succeeds();
    host.start_daemon();
    approve_a_delete(&host);
    host.stop_daemon(Signal::TERM);
    host.sh("truncate -s $(cat /srv/length) audit/*.jsonl").succeeds();
    host.verify().fails().mentions("the tail was cut");
    host.sh("cp /srv/note state/audit.head").succeeds();
    host.cli(&["audit", "verify", "--no-tpm"]).succeeds();
    host.verify().fails().mentions("or its tail was cut").mentions("the TPM has counted to");
}

#[test]
fn deleting_and_redefining_the_counter_hides_nothing() {
    let (host, _tpm) = anchored("");
    roll_back(&host);
    let index = host.index();
    let wanted = host.events("checkpoint").last().unwrap()["counter"].as_u64().unwrap();
    host.sh(&format!("tpm2_nvundefine {index}")).succeeds();
    host.verify().fails().mentions("was deleted");

    fs::write("/srv/value", wanted.to_be_bytes()).unwrap();
    let define = format!("tpm2_nvdefine {index} -s 8 -a 'authread|authwrite|no_da");
    host.sh(&format!("{define}'; tpm2_nvwrite {index} -i /srv/value")).succeeds();
    assert_eq!(host.counter(), wanted);
    host.verify().fails().mentions("is not the counter that VaultSudo defines");

    host.sh(&format!("tpm2_nvundefine {index}; {define}|nt=counter'; tpm2_nvincrement {index}"))
        .succeeds();
    stays_caught(&host);
}

#[test]
fn a_crash_between_the_record_and_the_increment_is_not_tampering() {
    let (host, tpm) = anchored("");
    approve_a_delete(&host);
    let before = host.counter();
    // The chip is put back to how it was before the stop's increment.
    host.sh("cp -a /srv/chip /srv/earlier").succeeds();
    host.stop_daemon(Signal::TERM);
    tpm.remove();
    let _tpm = Swtpm::start(&host, "earlier");
    assert_eq!(host.events("checkpoint").last().unwrap()["counter"], before + 1);
    host.verify().succeeds().mentions("has yet to count").mentions("does not cover");

    host.start_daemon();
    assert_eq!(host.counter(), before + 2);
    host.verify().succeeds().mentions("nothing up to record");
}

#[test]
fn a_checkpoint_follows_new_records_and_none_is_made_without_them() {
    let (host, _tpm) = anchored("checkpoint_every = '10ms'");
    approve_a_delete(&host);
    wait_until("a checkpoint of the session's end", || {
        let records = host.cli(&["audit", "log", "--json"]).succeeds().list();
        let last = &records.last().unwrap()["event"];
        !host.events("session_ended").is_empty() && last["counter"] == host.counter()
    });
    let idle = host.counter();
    for _ in 0..3 {
        host.verify().succeeds();
    }
    host.stop_daemon(Signal::TERM);
    assert_eq!(host.counter(), idle);
}

#[test]
fn work_between_checkpoints_costs_the_chip_one_write_at_the_stop() {
    let (host, _tpm) = anchored("");
    let started = host.counter();
    approve_a_delete(&host);
    assert_eq!(host.counter(), started);
    host.stop_daemon(Signal::TERM);
    assert_eq!(host.counter(), started + 1);
}

#[test]
fn two_daemons_share_a_tpm() {
    let (host, _tpm) = anchored("");
    let second = host.second_daemon();
    second.begin_again("");
    for rotation in [host.cli(&["audit", "rotate"]), second.cli(&["audit", "rotate"])] {
        rotation.succeeds();
    }
    roll_back(&host);
    host.verify().fails().mentions(ROLLED_BACK);
    second.verify().succeeds().mentions(AGREES);
}
