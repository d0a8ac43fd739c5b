//! The key serves with its own TPM, and is found nowhere else.

use std::fs;

use ed25519_dalek::SigningKey;
use serde_json::Value;
use vaultsudo_tests::{Host, Signal, assert_mentions, wait_until};

use crate::rig::{AGREES, Rig, Swtpm, anchored, approve_a_delete, daemon_pid};

#[test]
fn the_key_is_unsealed_after_a_power_cut() {
    let (host, tpm) = anchored("pcrs = [7, 16]");
    let key = host.file("audit.pub");
    host.stop_daemon(Signal::KILL);
    tpm.remove();

    let _tpm = Swtpm::start(&host, "chip");
    host.start_daemon();
    approve_a_delete(&host);
    assert_eq!(host.file("audit.pub"), key);
    host.verify().succeeds().mentions(AGREES);
    host.bare("vaultsudo audit verify").succeeds().mentions(AGREES);
    let doctor = host.doctor();
    assert!(doctor.starts_with("ok") && doctor.contains("PCRs [7, 16]"), "{doctor}");
}

/// Tries every 32 bytes of every file as the seed, raw and as hexadecimal.
fn seed_is_on_disk(host: &Host) -> bool {
    let public = host.file("audit.pub");
    host.sh("find audit state -type f -exec cat {} + | tr -s ' ' > /srv/all").succeeds();
    let bytes = fs::read("/srv/all").unwrap();
    let decoded = bytes.windows(64).filter_map(|digits| hex::decode(digits).ok());
    bytes.windows(32).map(Vec::from).chain(decoded).any(|seed| {
        public.contains(&hex::encode(SigningKey::try_from(&seed[..]).unwrap().verifying_key()))
    })
}

#[test]
fn a_machine_that_gains_a_tpm_moves_to_it_and_leaves_no_seed_on_disk() {
    let host = Host::new();
    assert!(seed_is_on_disk(&host));
    host.verify().succeeds().mentions("no TPM anchors it");
    assert!(host.doctor().starts_with("off"));

    let _tpm = Swtpm::start(&host, "chip");
    host.configure("");
    host.restart();
    assert_eq!(host.events("key_rotated").len(), 1);
    assert!(!seed_is_on_disk(&host));
    host.verify().succeeds().mentions(AGREES);
}

/// Also shows that the key file is as docs/tpm.md describes it.
#[test]
fn no_secret_crosses_the_bus_in_the_clear() {
    let (host, _tpm) = anchored("");
    host.restart();
    let traffic = || fs::read_to_string("/srv/chip.log").unwrap().replace([' ', '\n'], "");
    let ours = traffic();

    let file = host.file("state/audit.key");
    let sealed: Value = serde_json::from_str(file.split_once(' ').unwrap().1).unwrap();
    for part in ["public", "private"] {
        let bytes = hex::decode(sealed[part].as_str().unwrap()).unwrap();
        let length = u16::try_from(bytes.len()).unwrap().to_be_bytes();
        fs::write(format!("/srv/{part}"), [&length[..], &bytes].concat()).unwrap();
    }
    host.sh("cd /srv
        tpm2_createprimary -C o -G ecc256:null:aes128cfb -c parent \
            -a 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|decrypt'
        tpm2_flushcontext -t; tpm2_load -C parent -u public -r private -c object
        tpm2_flushcontext -t; tpm2_unseal -c object -o secret")
        .succeeds();
    let secret = hex::encode_upper(fs::read("/srv/secret").unwrap());
    assert_eq!(secret.len(), 64);
    assert!(traffic().contains(&secret), "tpm2-tools use no encrypted session");
    assert!(!ours.contains(&secret));
}

#[test]
fn the_daemons_memory_can_reach_neither_swap_nor_a_core_dump() {
    // The flags of each mapping of the program's own data, and the limit on a dump.
    let exposure = |host: &Host| {
        let read = |name| fs::read_to_string(format!("/proc/{}/{name}", daemon_pid(host))).unwrap();
        let maps = read("smaps");
        let written = maps.lines().filter(|it| it.starts_with("VmFlags") && it.contains(" ac"));
        let limits = read("limits");
        let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
        let is_dumped = core.split_whitespace().next() != Some("1");
        (written.filter(|flags| !flags.contains(" lo")).count() > 0, is_dumped)
    };
    let host = Host::new();
    assert_eq!(exposure(&host), (true, true));
    let _tpm = Swtpm::start(&host, "chip");
    host.begin_again("");
    approve_a_delete(&host);
    assert_eq!(exposure(&host), (false, false));
}

fn stops_the_daemon(change: fn(&Host, Swtpm) -> Option<Swtpm>, cause: &str) {
    let (host, tpm) = anchored("pcrs = [16]");
    host.stop_daemon(Signal::TERM);
    let state = || host.sh("cat audit/*.jsonl audit.pub state/audit.key").succeeds().text();
    let before = state();
    let _tpm = change(&host, tpm);
    host.will_not_start().mentions(cause).mentions("vaultsudo audit recover");
    assert_eq!(state(), before);
}

cases! { stops_the_daemon:
    the_state_folder_is_useless_with_another_tpm(|host, tpm| {
        tpm.remove();
        Some(Swtpm::start(host, "other"))
    }, "it is another TPM");
    a_cleared_tpm_will_not_unseal(|host, tpm| {
        host.sh("tpm2_clear").succeeds();
        Some(tpm)
    }, "has been cleared");
    a_changed_pcr_will_not_unseal(|host, tpm| {
        host.sh(&format!("tpm2_pcrextend 16:sha256={:064}", 1)).succeeds();
        Some(tpm)
    }, "PCRs [16] has changed");
    a_missing_tpm_is_never_replaced_by_a_key_file(|_, tpm| {
        tpm.remove();
        None
    }, "cannot be reached");
    losing_the_settings_is_no_way_to_a_key_file(|host, tpm| {
        host.sh("rm tpm.toml").succeeds();
        Some(tpm)
    }, "no TPM is in use");
}

cases! { edited_key_is_refused:
    the_pcrs_cannot_be_edited_out_of_the_key_file(r"s/\[16\]/[]/", "cannot unseal");
    the_key_file_cannot_be_pointed_at_another_counter(r#"s/"index":[0-9]*/"index":25165824/"#, "another purpose");
}

fn edited_key_is_refused(edit: &str, cause: &str) {
    let (host, _tpm) = anchored("pcrs = [16]");
    host.stop_daemon(Signal::TERM);
    host.sh(&format!("sed -i '{edit}' state/audit.key")).succeeds();
    host.will_not_start().mentions(cause);
}

#[test]
fn a_tpm_that_goes_missing_under_the_daemon_is_reported_until_it_is_back() {
    let (host, tpm) = anchored("checkpoint_every = '100ms'");
    host.stop_daemon(Signal::TERM);
    host.start_daemon();
    tpm.remove();
    approve_a_delete(&host);
    wait_until("doctor to fail", || host.doctor().starts_with("FAILED"));
    assert_mentions(&host.doctor(), "cannot be reached");
    host.verify().fails().mentions("a rollback cannot be ruled out");
    host.cli(&["audit", "verify", "--no-tpm"]).succeeds().mentions("the TPM was not asked");

    let _tpm = Swtpm::start(&host, "chip");
    wait_until("doctor to pass", || host.doctor().starts_with("ok"));
    host.verify().succeeds().mentions(AGREES);
}

#[test]
fn an_approval_goes_through_while_the_tpm_hangs() {
    let (host, tpm) = anchored("");
    tpm.0.signal(Signal::STOP);
    let mut rotate = host.cli(&["audit", "rotate"]);
    let waiting = || host.processes().into_iter().find(|it| it.program == "vaultsudo-tpm");
    let stuck = vaultsudo_tests::wait_for("a call to the TPM", waiting);

    approve_a_delete(&host);
    host.cli(&["audit", "checkpoint"]).succeeds();
    assert!(rotate.is_running() && waiting().is_some_and(|it| it.pid == stuck.pid));
    tpm.0.signal(Signal::CONT);
    rotate.succeeds();
    host.verify().succeeds().mentions(AGREES);
}

#[test]
fn only_one_program_needs_libtss2() {
    let host = Host::new();
    let needs = |name| host.sh(&format!("ldd /srv/bin/{name}")).succeeds().text().contains("tss2");
    let programs = ["vaultsudo-tpm", "vaultsudod", "vaultsudo", "vaultsudo-run"];
    assert_eq!(programs.map(needs), [true, false, false, false]);
}
