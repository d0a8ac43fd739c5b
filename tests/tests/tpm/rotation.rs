//! Changing the key is a record, and survives a crash at each step.

use vaultsudo_tests::{Host, ROOT, Signal, assert_mentions, wait_until};

use crate::rig::{AGREES, Rig, Swtpm, anchored, approve_a_delete, daemon_pid};

#[test]
fn a_key_file_is_rotated_and_the_old_public_key_still_verifies() {
    let host = Host::new();
    host.sh("cp audit.pub /srv/old.pub; vaultsudo audit rotate").succeeds();
    let rotated = host.events("key_rotated");
    assert_mentions(&host.file("audit.pub"), rotated[0]["key"].as_str().unwrap());
    host.restart();
    approve_a_delete(&host);
    host.verify().succeeds();
    host.sh("if cmp /srv/old.pub audit.pub; then false; fi; cp /srv/old.pub audit.pub").succeeds();
    host.verify().succeeds();
}

#[test]
fn only_root_outside_a_session_rotates() {
    let host = Host::new();
    host.bare("vaultsudo audit rotate").fails().mentions("only root");
    host.session(&[], "vaultsudo audit rotate").user(ROOT).start().fails();
    assert_eq!(host.events("trespass").len(), 1);
    assert!(host.events("key_rotated").is_empty());
}

#[test]
fn a_rotation_carries_the_key_over_a_planned_change_of_pcrs() {
    let (host, _tpm) = anchored("pcrs = [16]");
    host.configure("");
    host.restart();
    assert_mentions(&host.doctor(), "Run `vaultsudo audit rotate`");
    host.sh(&format!("vaultsudo audit rotate; tpm2_pcrextend 16:sha256={:064}", 1)).succeeds();
    host.restart();
    host.configure("pcrs = [16]");
    host.cli(&["audit", "rotate"]).succeeds();
    host.restart();
    assert_eq!(host.events("checkpoint").last().unwrap()["pcrs"][0], 16);
    host.verify().succeeds().mentions(AGREES);
}

#[test]
fn a_rotation_cannot_take_the_chain_off_its_tpm() {
    let (host, tpm) = anchored("");
    tpm.remove();
    let _other = Swtpm::start(&host, "other");
    host.cli(&["audit", "rotate"]).fails().mentions("cannot leave its TPM");
    host.sh("echo \"tpm = 'off'\" > tpm.toml").succeeds();
    host.cli(&["audit", "rotate"]).fails().mentions("cannot leave its TPM");
    assert!(host.events("key_rotated").is_empty());
}

/// strace kills the daemon as it is about to make that call on that file.
fn survives_a_crash(call: &str, file: &str, rotations: usize) {
    let (host, _tpm) = anchored("");
    let pid = daemon_pid(&host);
    let strace = host.sh(&format!(
        "exec strace -f -o /dev/null -p {pid} -P $PWD/{file} -e inject={call}:signal=KILL 2>&1"
    ));
    wait_until("strace to attach", || strace.printed().contains("attached"));
    host.cli(&["audit", "rotate"]).fails().mentions("hung up");
    host.stop_daemon(Signal::KILL);
    host.verify().succeeds();

    host.start_daemon();
    assert_eq!(host.events("key_rotated").len(), rotations);
    assert!(!host.root().join("state/audit.key.next").exists());
    assert!(!host.root().join("state/audit.head.next").exists());
    assert!(host.file("state/audit.key").contains("sealed"));
    host.restart();
    host.verify().succeeds().mentions(AGREES);
}

cases! { survives_a_crash:
    a_crash_before_the_new_key_is_stored("/^rename", "state/audit.key.next.new", 0);
    a_crash_before_the_new_key_accepts_the_head("/^rename", "state/audit.head.next.new", 0);
    a_crash_before_the_record_is_written("pwrite64", "audit/*.jsonl", 0);
    a_crash_before_the_head_note_is_signed_anew("/^rename", "state/audit.head.next", 1);
    a_crash_before_the_new_key_is_published("/^rename", "audit.pub.new", 1);
    a_crash_before_the_old_key_is_replaced("/^rename", "state/audit.key.next", 1);
    a_crash_before_the_checkpoint_is_remembered("/^rename", "state/audit.counter.new", 1);
}

fn moves_to_the_tpm_despite_a_crash(file: &str) {
    let host = Host::new();
    let _tpm = Swtpm::start(&host, "chip");
    host.configure("");
    host.stop_daemon(Signal::TERM);
    let kill = format!("-P $PWD/state/{file} -e inject=/^rename:signal=KILL");
    host.sh(&format!("strace -f -o /dev/null {kill} vaultsudod --root $PWD")).fails();
    host.verify().succeeds().mentions("no TPM anchors it");
    host.start_daemon();
    host.verify().succeeds().mentions(AGREES);
    assert_eq!(host.sh("tpm2_getcap handles-nv-index").succeeds().text().lines().count(), 1);
}

cases! { moves_to_the_tpm_despite_a_crash:
    a_crash_before_the_counters_origin_is_stored("audit.origin.new");
    a_crash_before_the_sealed_key_is_stored("audit.key.next.new");
    a_crash_before_the_sealed_key_takes_over("audit.head.next");
}
