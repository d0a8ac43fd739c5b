//! What leaves the machine: checkpoints and quotes.

use std::fs;

use serde_json::Value;
use vaultsudo_tests::{Host, Job, Signal};

use crate::rig::{AGREES, ROLLED_BACK, Rig, Swtpm, anchored, approve_a_delete};

const NONCE: &str = "00112233445566778899aabbccddeeff";

fn against(host: &Host, checkpoints: impl AsRef<[u8]>) -> Job {
    fs::write("/srv/kept", checkpoints).unwrap();
    host.cli(&["audit", "verify", "--checkpoint", "/srv/kept"])
}

fn checkpoint(host: &Host) -> String {
    host.bare("vaultsudo audit checkpoint").succeeds().text()
}

#[test]
fn a_history_that_a_live_root_signed_anew_fails_against_a_kept_checkpoint() {
    let (host, _tpm) = anchored("");
    host.back_up();
    approve_a_delete(&host);
    let kept = checkpoint(&host);
    against(&host, &kept).succeeds().mentions("it is as it was at");

    // Root keeps the counter from rising, and has the same key sign other records.
    host.stop_daemon(Signal::KILL);
    host.restore();
    against(&host, &kept).fails().mentions("rolled back, cut or replaced");
    host.start_daemon();
    for _ in 0..3 {
        host.works("true");
    }
    host.verify().succeeds().mentions(AGREES);
    against(&host, &kept).fails().mentions("History was rewritten");
    against(&host, kept + &checkpoint(&host)).fails().mentions("History was rewritten");
    host.bare("vaultsudo audit verify --checkpoint /srv/kept").fails().mentions("was rewritten");
}

#[test]
fn a_checkpoint_outlasts_a_rotation_and_exposes_a_chain_under_another_key() {
    let host = Host::new();
    let mut kept = checkpoint(&host);
    host.cli(&["audit", "rotate"]).succeeds();
    kept += &checkpoint(&host);
    against(&host, &kept).succeeds();

    let other = host.second_daemon();
    other.restart();
    other.cli(&["audit", "verify", "--checkpoint", "/srv/kept"]).fails().mentions("was replaced");
}

#[test]
fn a_checkpoint_reads_the_same_however_it_was_saved() {
    let host = Host::new();
    let kept = checkpoint(&host);
    let clean = against(&host, &kept).succeeds().text();
    let windows = format!("\u{feff}\r\n  {}\r\n\r\n", kept.trim());
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [kept.trim().into(), windows.clone().into(), windows.repeat(2).into(), utf16] {
        assert_eq!(against(&host, saved).succeeds().text(), clean);
    }

    against(&host, "\r\n").fails().mentions("holds no checkpoint");
    against(&host, kept.repeat(200)).succeeds();
    host.bare("vaultsudo audit verify --checkpoint /srv/kept").succeeds();
    against(&host, kept.replace("\"seq\":", "\"seq\":1")).fails().mentions("line 1: it is not");
    against(&host, host.file("state/audit.head")).fails().mentions("not a checkpoint");
    host.cli(&["audit", "verify", "--checkpoint", "/dev/zero"]).fails().mentions("over 64 MiB");
    host.cli(&["audit", "verify", "--checkpoint", "/srv/none"]).fails().mentions("does not exist");
}

fn attest(host: &Host) -> Value {
    let script = format!(
        "vaultsudo audit tpm-key > /srv/tpm.pem; vaultsudo audit attest --nonce {NONCE} | tee /srv/quote"
    );
    serde_json::from_str(&host.sh(&script).succeeds().text()).unwrap()
}

#[test]
fn a_quote_is_checked_with_no_tpm_daemon_or_root() {
    let (host, tpm) = anchored("");
    let earlier = attest(&host);
    approve_a_delete(&host);
    let attestation = attest(&host);
    host.cli(&["audit", "verify", "--checkpoint", "/srv/quote"]).succeeds();
    host.sh("cp /srv/tpm.pem /srv/own.pem").succeeds();
    tpm.remove();
    let other = Swtpm::start(&host, "other");
    host.begin_again("");
    attest(&host);
    host.stop_daemon(Signal::KILL);
    other.remove();

    let check = |attestation: &Value, nonce: &str, key: &str| {
        fs::write("/srv/quote", format!("\u{feff}{attestation:#}\r\n")).unwrap();
        host.bare(&format!(
            "vaultsudo audit check-quote /srv/quote --nonce {nonce} --tpm-key {key}"
        ))
    };
    let own = "<(printf '\\xef\\xbb\\xbf\\n'; sed 's/$/\\r/' /srv/own.pem)";
    check(&attestation, NONCE, own).succeeds().mentions("the TPM signed your nonce");
    check(&attestation, &NONCE[2..], own).fails().mentions("another nonce");
    check(&attestation, "0011", own).fails().mentions("from 8 to 64 bytes");
    check(&attestation, NONCE, "/srv/tpm.pem").fails().mentions("another TPM");
    for (part, finding) in [("checkpoint", "another head"), ("quote", "was changed")] {
        let mut mixed = attestation.clone();
        mixed[part] = earlier[part].clone();
        check(&mixed, NONCE, own).fails().mentions(finding);
    }
}

#[test]
fn tpm2_checkquote_accepts_the_quote() {
    let (host, _tpm) = anchored("");
    let attestation = attest(&host);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let checkpoint: Value = serde_json::from_str(&text(&attestation["checkpoint"])).unwrap();
    let (seq, head) = (checkpoint["body"]["seq"].as_u64().unwrap(), &checkpoint["body"]["head"]);
    let record = &host.cli(&["audit", "log", "--json"]).succeeds().list()[seq as usize - 1];
    assert_eq!(&record["hash"], head);
    for (part, name) in [("quote", "message"), ("signature", "signature")] {
        fs::write(format!("/srv/{name}"), hex::decode(text(&attestation[part])).unwrap()).unwrap();
    }

    let check = |nonce: &str| {
        let signed = hex::decode(format!("{seq:016x}{}{nonce}", text(head))).unwrap();
        fs::write("/srv/data", [b"vaultsudo-audit-quote-v1\0", &signed[..]].concat()).unwrap();
        host.sh("cd /srv; tpm2_checkquote -u tpm.pem -g sha256 -m message -s signature \
                 -q $(sha256sum < data | cut -c-64)")
    };
    check(NONCE).succeeds();
    check(&NONCE[2..]).fails();
}

#[test]
fn there_is_no_quote_without_a_tpm_or_of_a_chain_that_was_rolled_back() {
    let host = Host::new();
    let attest = format!("vaultsudo audit attest --nonce {NONCE}");
    host.sh(&attest).fails().mentions("no TPM anchors this chain");
    let _tpm = Swtpm::start(&host, "chip");
    host.begin_again("");
    host.bare(&attest).fails().mentions("only root");
    host.back_up();
    host.restart();
    host.stop_daemon(Signal::TERM);
    host.restore();
    host.start_daemon();
    host.sh(&attest).fails().mentions(ROLLED_BACK);
}
