//! Someone who can write the daemon's folder, and has neither its key nor its TPM.

use std::fs;

use ed25519_dalek::{Signer, SigningKey};
use serde_json::json;
use vaultsudo_common::Digest;
use vaultsudo_tests::{Host, Job, Signal};

use crate::rig::{AGREES, Rig, Swtpm, anchored};

const SEGMENT: &str = "audit/00000000000000000001.jsonl";
const PLAIN: &str = "vaultsudo-ed25519-secret-v1 ";

struct Forger<'a>(&'a Host, SigningKey);

impl<'a> Forger<'a> {
    /// Also keeps the auditor's copy of the real public key.
    fn new(host: &'a Host) -> Self {
        host.sh("cp audit.pub /srv/trusted.pub").succeeds();
        Self(host, SigningKey::from_bytes(&[7; 32]))
    }

    /// Signs the chain anew with a changed record. It may end by handing over to the real key.
    fn rewrite(&self, hands_over: bool) {
        let chain = self.0.file(SEGMENT).replace(r#""version":""#, r#""version":"FORGED"#);
        let mut rests = Vec::from_iter(
            chain.lines().map(|line| line[line.find(r#""time""#).unwrap()..line.len() - 1].into()),
        );
        if hands_over {
            let real = self.0.file("audit.pub");
            let event = json!({"type": "key_rotated", "key": real.split_whitespace().last()});
            let entry = json!({"session": null, "uid": null, "event": event});
            let last: &String = rests.last().unwrap();
            rests
                .push(format!(r#"{}"entry":{entry}}}"#, last.split_once(r#""entry":"#).unwrap().0));
        }
        let (mut text, mut note, mut link) = (String::new(), String::new(), Digest([0; 32]));
        for (seq, rest) in (1..).zip(rests) {
            let body = format!(r#"{{"v":1,"seq":{seq},"prev":"{link}",{rest}"#);
            let (hash, frame) = (Digest::of(body.as_bytes()), self.frame("record", &body));
            link = Digest::of(frame.as_bytes());
            let at = json!({"segment": 1, "offset": text.len()});
            note = format!(r#"{{"v":1,"seq":{seq},"hash":"{hash}","link":"{link}","at":{at}}}"#);
            text.extend([&frame, &body, "}\n"]);
        }
        self.write(SEGMENT, &text);
        let note = format!("{}{note}}}", self.frame("head", &note));
        self.write("state/audit.head", &format!("{note:4095}\n").repeat(2));
    }

    fn frame(&self, purpose: &str, body: &str) -> String {
        let (hash, key) = (Digest::of(body.as_bytes()), hex::encode(self.1.verifying_key()));
        let message = [format!("vaultsudo-audit-{purpose}-v1\0").as_bytes(), &hash.0].concat();
        let sig = hex::encode(self.1.sign(&message).to_bytes());
        format!(r#"{{"hash":"{hash}","key":"{key}","sig":"{sig}","body":"#)
    }

    fn plant_key(&self, name: &str) {
        self.write(name, &format!("{PLAIN}{}\n", hex::encode(self.1.as_bytes())));
    }

    /// The forgery is then sound by itself.
    fn publish_key(&self) {
        let digits = hex::encode(self.1.verifying_key());
        self.write("audit.pub", &format!("vaultsudo-ed25519-public-v1 {digits}\n"));
        self.0.cli(&["audit", "verify", "--no-tpm"]).succeeds();
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.root().join(name), text).unwrap();
    }
}

fn as_the_auditor(host: &Host) -> Job {
    host.cli(&["audit", "verify", "--key", "/srv/trusted.pub"])
}

#[test]
fn the_sealed_key_does_not_take_over_a_forged_history() {
    let (host, _tpm) = anchored("");
    host.stop_daemon(Signal::TERM);
    let forger = Forger::new(&host);
    forger.rewrite(true);
    forger.plant_key("state/audit.key.next");
    host.will_not_start().mentions("it was planted");

    // Now it looks like a move to the TPM that a crash cut short.
    host.sh("mv state/audit.key state/audit.key.next").succeeds();
    forger.plant_key("state/audit.key");
    host.will_not_start().mentions("a change of key that this daemon did not make");
    host.sh("cp state/audit.head state/audit.head.next").succeeds();
    host.will_not_start().mentions("a change of key that this daemon did not make");
    as_the_auditor(&host).fails().mentions("signed with another key");
}

#[test]
fn the_old_key_from_a_backup_cannot_replay_the_move_to_the_tpm() {
    let host = Host::new();
    let seed = hex::decode(host.file("state/audit.key").trim().strip_prefix(PLAIN).unwrap());
    let forger = Forger(&host, SigningKey::try_from(&seed.unwrap()[..]).unwrap());
    let _tpm = Swtpm::start(&host, "chip");
    host.configure("");
    host.restart();
    host.stop_daemon(Signal::TERM);
    let chain = host.file(SEGMENT);
    forger.write(SEGMENT, chain.split_inclusive('\n').next().unwrap());
    forger.rewrite(true);
    host.sh("mv state/audit.key state/audit.key.next").succeeds();
    forger.plant_key("state/audit.key");
    host.will_not_start().mentions("a change of key that this daemon did not make");
}

#[test]
fn a_running_daemon_neither_exports_nor_prunes_a_forged_history() {
    let (host, _tpm) = anchored("");
    let forger = Forger::new(&host);
    forger.rewrite(true);
    forger.publish_key();
    host.cli(&["audit", "export", "/srv/bundle"]).fails().mentions("signed with another key");
    host.cli(&["audit", "prune", "--before", "2999-01-01"]).fails().mentions("another key");
    host.verify().fails().mentions("a key that the TPM did not seal");
}

#[test]
fn a_chain_under_another_key_cannot_borrow_the_counter() {
    let (host, _tpm) = anchored("");
    host.stop_daemon(Signal::TERM);
    let forger = Forger::new(&host);
    as_the_auditor(&host).succeeds().mentions(AGREES);
    forger.rewrite(false);
    forger.publish_key();
    host.verify().fails().mentions("a key that the TPM did not seal");
    as_the_auditor(&host).fails().mentions("signed with another key");
    host.sh("rm state/audit.origin").succeeds();
    host.verify().fails().mentions("audit.origin is missing");
}

#[test]
fn a_wiped_folder_fails_against_the_auditors_key() {
    let (host, _tpm) = anchored("");
    host.sh("cp audit.pub /srv/trusted.pub; vaultsudo audit rotate").succeeds();
    let as_a_user = || host.bare("vaultsudo audit verify --key /srv/trusted.pub");
    as_a_user().succeeds().mentions(AGREES);
    host.begin_again("");
    host.verify().succeeds();
    as_the_auditor(&host).fails().mentions("signed with another key");
    as_a_user().fails().mentions("signed with another key");
}
