//! `tests/verifier` follows docs/audit-format.md and shares no code with the product. The two must
//! agree on every bundle.

use std::fs;

use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use vaultsudo_common::Digest;
use vaultsudo_tests::{ALEX, Host, Passkey, Signal, assert_mentions, wait_until};

use crate::KEY;

const VERIFIER: &str = include_str!("../../verifier/verify_bundle.py");
const RULES: &str = "[[rule]]\nname = 'deploys'\nrun = ['deploy']\nverdict = 'ask'\n\
    [[rule]]\nname = 'wipes'\nrun = ['wipe']\nverdict = 'never'\nreason = 'Не надо.'\n";
/// Not UTF-8, and with each kind of character that RFC 8785 or a record's line treats apart.
const ODD_NAME: &str = r#"~/$'caf\xe9 \xc3\xa9 \xf0\x9f\x94\x91 \xe2\x80\xa8 \t\x01\x7f"\\'"#;

/// Sam's bundle is `~/mine`. `~/first.pub` is the key from before a rotation. The daemon is gone.
fn with_bundles() -> Host {
    let host = Host::new().with_policy(RULES).with_file("~/verify.py", VERIFIER).with_setup(
        &format!("cp /bin/true deploy; cp /bin/true wipe; touch {ODD_NAME}; cp {KEY} ~/first.pub"),
    );
    host.approving(host.run(&format!("rm {ODD_NAME}")));
    host.session(&[], "echo alexs-business").user(ALEX).start().succeeds();
    host.denying(host.run("./deploy --password hunter2"));
    host.cli(&["audit", "rotate"]).succeeds();
    host.run("./wipe").fails();
    let twice = host.run("./deploy again && ./deploy again");
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    twice.succeeds();
    host.bare("vaultsudo audit export ~/mine").succeeds();
    host.cli(&["audit", "export", "/home/sam/everyone"]).succeeds();
    host.stop_daemon(Signal::KILL);
    host
}

/// What the second verifier said, as an error if both refused the bundle.
#[track_caller]
fn verify(host: &Host, bundle: &str, key: &str) -> Result<String, String> {
    host.write("~/checked", bundle);
    let ours = host.bare(&format!("vaultsudo audit verify ~/checked --key {key}"));
    let second = host.bare(&format!("/usr/bin/python3 ~/verify.py ~/checked {key}")).finish();
    if second.status.success() {
        let warns = ours.succeeds().stdout.contains("warning: ");
        assert_eq!(second.stdout.contains("warning: "), warns, "{}", second.stdout);
        return Ok(second.stdout);
    }
    // Python's own failures exit with 1 as well.
    assert_mentions(&second.stderr, "NOT VERIFIED");
    ours.exits(1).mentions("does not verify");
    Err(second.stderr)
}

/// Another key than the daemon's. Its public half is `~/stranger.pub`.
fn stranger(host: &Host) -> SigningKey {
    let key = SigningKey::from_bytes(&[7; 32]);
    let public = hex::encode(key.verifying_key());
    host.write("~/stranger.pub", &format!("vaultsudo-ed25519-public-v1 {public}\n"));
    key
}

/// A bundle's lines before its manifest, and the manifest's body.
fn split(bundle: &str) -> (Vec<String>, Value) {
    let mut lines: Vec<String> = bundle.lines().map(Into::into).collect();
    let last: Value = serde_json::from_str(&lines.pop().unwrap()).unwrap();
    (lines, last["manifest"]["body"].clone())
}

fn sign(lines: &[String], mut manifest: Value, key: &SigningKey) -> String {
    let content = lines.join("\n") + "\n";
    manifest["content"] = json!(Digest::of(content.as_bytes()));
    manifest.as_object_mut().unwrap().remove("v");
    let body = format!(r#"{{"v":1,{}"#, &manifest.to_string()[1..]);
    let hash = Digest::of(body.as_bytes());
    let message = [&b"vaultsudo-audit-manifest-v1\0"[..], &hash.0].concat();
    let (sig, key) = (hex::encode(key.sign(&message).to_bytes()), hex::encode(key.verifying_key()));
    let line = format!(r#"{{"hash":"{hash}","key":"{key}","sig":"{sig}","body":{body}}}"#);
    format!("{content}{{\"manifest\":{line}}}\n")
}

/// Signs a bundle of a few of the records, changed and numbered 2, 4, 6…, so with no links.
fn forge(host: &Host, bundle: &str, picks: &[(&str, &str, &str)]) -> Result<String, String> {
    let (lines, mut manifest) = split(bundle);
    let kept = lines.iter().filter(|line| !line.starts_with(r#"{"hash":"#)).cloned();
    let records = picks.iter().zip(1..).map(|(&(part, from, to), number)| {
        let line = lines.iter().find(|line| line.contains(part)).unwrap();
        let (_, rest) = line.split_once(r#","prev":"#).unwrap();
        assert!(rest.contains(from));
        let rest = rest[..rest.len() - 1].replace(from, to);
        let body = format!(r#"{{"v":1,"seq":{},"prev":{rest}"#, 2 * number);
        format!(r#"{{"hash":"{}","body":{body}}}"#, Digest::of(body.as_bytes()))
    });
    manifest["records"] = json!(picks.len());
    let lines = Vec::from_iter(kept.chain(records));
    verify(host, &sign(&lines, manifest, &stranger(host)), "~/stranger.pub")
}

#[test]
fn both_check_each_approvers_assertion_against_the_request() {
    let rule = "[[rule]]\nname = 'r'\nverdict = 'ask'\nwrite = ['~/notes']\nquorum = 3\n";
    let host = Host::new().with_policy(rule).with_file("~/verify.py", VERIFIER);
    let host = host.with_file("~/notes", "");
    let rm = host.run("rm ~/notes");
    let request = host.next_request();
    for (name, algorithm) in [("kim", "ES256"), ("lee", "EdDSA"), ("max", "RS256")] {
        let passkey = Passkey::new(&host, name, algorithm);
        passkey.flags.set(Passkey::SYNCED);
        passkey.enrol(&host.invite(&[name, "--for", "sam"])).unwrap();
        passkey.approve(&request, json!("once")).unwrap();
    }
    rm.succeeds();
    let signed = &host.events("endorsed")[0];
    let [nonce, hash] = ["nonce", "hash"]
        .map(|name| signed["evidence"]["assertion"]["terms"][name].as_str().unwrap());
    host.bare("vaultsudo audit export ~/mine").succeeds();
    host.stop_daemon(Signal::KILL);
    let bundle = host.read("~/mine");
    verify(&host, &bundle, KEY).unwrap();

    let [asked, kim, lee, max, decided] =
        [r#""type":"asked""#, "ES256", "EdDSA", "RS256", r#""type":"decided""#]
            .map(|it| (it, "", ""));
    let of = |picks: &[_]| forge(&host, &bundle, picks);
    of(&[asked, kim, lee, max, decided]).unwrap();
    assert_mentions(&of(&[asked, kim, lee, decided]).unwrap_err(), "has not signed");
    for (from, to, why) in [
        (nonce, "1-2-3", "other terms"),
        (hash, &*"0".repeat(64), "other terms"),
        (r#""once","evidence""#, r#""always","evidence""#, "something else"),
        (r#""signature":"ME"#, r#""signature":"MA"#, "signature does not hold"),
        (r#""passkey""#, r#""hardware""#, "another factor"),
        (r#""kind":"webauthn""#, r#""kind":"ciba""#, "`issuer` is missing"),
    ] {
        assert_mentions(&of(&[(kim.0, from, to)]).unwrap_err(), why);
    }
}

#[test]
fn both_accept_a_real_bundle_and_neither_a_changed_one_or_another_key() {
    let host = with_bundles();
    let bundle = host.read("~/mine");
    for part in [
        r#""outcome":"approved""#,
        r#""outcome":"denied""#,
        r#""type":"never""#,
        r#""type":"grant_used""#,
        r#""type":"finished""#,
        "[redacted:secret:",
        r"caf\\xe9 \u00e9 \ud83d\udd11",
        "key_rotated",
    ] {
        assert_mentions(&bundle, part);
    }
    assert!(!bundle.contains("hunter2") && !bundle.contains("alexs-business"));
    let everyone = host.read("~/everyone");
    assert_mentions(&everyone, "alexs-business");

    let saved = format!("\u{feff}{}\r\n\r\n", fs::read_to_string(KEY).unwrap().trim());
    host.write("~/saved.pub", &saved);
    for (bundle, key) in [(&bundle, KEY), (&bundle, "~/first.pub"), (&everyone, "~/saved.pub")] {
        let report = verify(&host, bundle, key).unwrap();
        assert!(report.starts_with("verified") && !report.contains("warning"), "{report}");
    }

    let (lines, manifest) = split(&bundle);
    let (one, next) = (format!("{}\n", lines[2]), format!("{}\n", lines[3]));
    for changed in [
        bundle.replace(r#""outcome":"denied""#, r#""outcome":"approved""#),
        bundle.replace("wipes", "swipe"),
        bundle.replace(&one, ""),
        bundle.replace(&one, &one.repeat(2)),
        bundle.replace(&format!("{one}{next}"), &format!("{next}{one}")),
        bundle.replace(r#""first":1,"#, r#""first":2,"#),
        bundle.replace('\n', "\r\n"),
        bundle.trim_end().into(),
        format!("{bundle}\n"),
        format!("{bundle}{one}"),
        lines.join("\n") + "\n",
        String::new(),
        sign(&lines, manifest, &stranger(&host)),
    ] {
        assert_ne!(changed, bundle);
        verify(&host, &changed, "~/first.pub").unwrap_err();
    }
    assert_mentions(&verify(&host, &bundle, "~/stranger.pub").unwrap_err(), "was signed by");
}

#[test]
fn a_full_disk_stops_a_grant_and_both_warn_of_the_records_that_it_cost() {
    let host = Host::new().with_policy(RULES).with_file("~/verify.py", VERIFIER);
    let host = host.with_setup("cp /bin/echo deploy");
    let mut shell = host.shell();
    shell.begin("./deploy ran");
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    shell.end().unwrap();
    let session = host.sessions()[0]["id"].as_str().unwrap().to_owned();
    host.session(&[], "true").user(ALEX).start().succeeds();
    // Its end writes records, and frees room on the disk.
    wait_until("Alex's session to end", || host.sessions().len() == 1);

    let filler = host.root().join("filler");
    fs::write(&filler, vec![0; 64 << 20]).unwrap_err();
    // The chain's last block has room for a few more records. Only those uses may go ahead.
    let ran = (0..12).filter(|_| shell.run("./deploy ran").is_ok()).count();
    assert!(ran < 12);
    let now = host.bare("date -u +%FT%T.%6NZ").succeeds().text();
    shell.fails("./deploy ran");
    fs::remove_file(filler).unwrap();
    shell.succeeds("./deploy ran");
    assert_eq!(host.events("grant_used").len(), ran + 1);
    let lost = host.events("records_lost");
    assert!(lost.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>() > 12 - ran as u64);

    let selections = [format!("--session {session}"), format!("--until {}", now.trim())];
    for (name, selection) in ["a", "b"].into_iter().zip(selections) {
        host.bare(&format!("vaultsudo audit export ~/{name} {selection}")).succeeds();
        let bundle = host.read(&format!("~/{name}"));
        assert_eq!(bundle.matches("records_lost").count(), lost.len());
        assert_mentions(&verify(&host, &bundle, KEY).unwrap(), "records could not be written");
        let ours = host.bare(&format!("vaultsudo audit verify ~/{name} --key {KEY}"));
        ours.succeeds().mentions("so some are missing");
    }
    crate::as_alex(&host, "vaultsudo audit export ~/own && ! grep records_lost ~/own").succeeds();
}

#[test]
fn neither_accepts_a_signed_bundle_that_contradicts_itself() {
    let host = with_bundles();
    let (key, (lines, manifest)) = (stranger(&host), split(&host.read("~/mine")));
    let at = |part: &str| lines.iter().position(|line| line.contains(part)).unwrap();
    let of = |picks: &[_]| forge(&host, &host.read("~/mine"), picks);
    let [asked, decided, finished] =
        [r#""type":"asked""#, r#""type":"decided""#, r#""type":"finished""#].map(|it| (it, "", ""));
    assert!(!of(&[asked, decided, finished]).unwrap().contains("warning"));
    assert_mentions(&of(&[asked, finished]).unwrap(), "behind record 4 is not in the bundle");
    assert_mentions(&of(&[decided]).unwrap(), "behind record 2 is not in the bundle");

    let hash = |part| {
        let record: Value = serde_json::from_str(&lines[at(part)]).unwrap();
        record["body"]["entry"]["event"]["hash"].as_str().unwrap().to_owned()
    };
    let (asked_hash, other_hash) = (hash(asked.0), hash(r#""type":"never""#));
    let refused = |picks: &[_], why| assert_mentions(&of(picks).unwrap_err(), why);
    refused(&[(asked.0, "/caf", "/tea")], "the action does not match its hash");
    refused(&[asked, (decided.0, "approved", "denied"), finished], "no decision allowed");
    refused(&[asked, decided, (finished.0, &asked_hash, &other_hash)], "another action");

    let refused = |edit: &dyn Fn(&mut Vec<String>), why| {
        let mut lines = lines.clone();
        edit(&mut lines);
        let bundle = sign(&lines, manifest.clone(), &key);
        assert_mentions(&verify(&host, &bundle, "~/stranger.pub").unwrap_err(), why);
    };
    let (policy, record) = (at(r#"{"policy":"#), at(decided.0));
    refused(&|lines| drop(lines.remove(policy)), "is missing");
    refused(&|lines| lines[policy] = lines[policy].replace("wipes", "swipe"), "policy does not");
    refused(&|lines| lines.swap(record - 1, record), "out of order");
    refused(&|lines| drop(lines.pop()), "counts other records");
    refused(&|lines| lines[record] = lines[record].replace("approved", "denied"), "body does not");
    // A link covers the signature too.
    let resigned = |line: &str| {
        let (start, rest) = line.split_once(r#""sig":""#).unwrap();
        format!(r#"{start}"sig":"{}{}"#, "0".repeat(128), &rest[128..])
    };
    let is_followed = |pair: &[String]| {
        let seq = |line: &str| serde_json::from_str::<Value>(line).unwrap()["body"]["seq"].as_u64();
        let next = seq(&pair[0]).map(|seq| seq + 1);
        pair[0].contains(r#""sig":""#) && next == seq(&pair[1])
    };
    let signed = lines.windows(2).position(is_followed).unwrap();
    refused(&|lines| lines[signed] = resigned(&lines[signed]), "not linked");
}
