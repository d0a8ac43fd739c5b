//! A bundle holds what was selected and no more, and survives no change.

use std::fs;
use std::time::SystemTime;

use ed25519_dalek::VerifyingKey;
use serde_json::{Value, json};
use vaultsudo_audit::bundle::{Bundle, Flaw, MAX_BUNDLE, export, trusted_key};
use vaultsudo_audit::{Chain, Error, anchor, policies};
use vaultsudo_common::Digest;
use vaultsudo_common::client::Selection;
use vaultsudo_common::record::Entry;

use crate::rotation::key;
use crate::scratch::{RECORD_DOMAIN, Scratch, body, entry, every_entry, seal};
use crate::segments::prune;

const POLICY: &str = "[{\"name\":\"é\"}]";

struct Story {
    writer: Chain,
    chain: Scratch,
    trusted: VerifyingKey,
}

impl Story {
    fn of(entries: &[Entry]) -> Self {
        let chain = Scratch::new();
        let mut writer = chain.open();
        policies::keep(&chain.layout, POLICY).unwrap();
        entries.iter().for_each(|it| drop(writer.append(std::slice::from_ref(it)).unwrap()));
        Self { trusted: writer.key(), writer, chain }
    }

    fn export(&self, by: u32, selection: &Selection) -> Result<String, Error> {
        let mut text = String::new();
        let checked = anchor::check(&self.chain.layout, Some(self.writer.key()), &[], false)?;
        let draft = export(&self.chain.layout, &checked, by, selection, |line| {
            text.extend([line, "\n"]);
            true
        })?;
        Ok(text + &self.writer.sign_bundle(&draft)? + "\n")
    }

    fn bundle(&self) -> String {
        self.export(1000, &Selection::default()).unwrap()
    }

    fn verify<'a>(&self, text: &'a str) -> Result<Bundle<'a>, Flaw> {
        Bundle::verify(text.as_bytes(), &self.trusted)
    }

    fn numbers(&self, by: u32, selection: Selection) -> Vec<u64> {
        let text = self.export(by, &selection).unwrap();
        self.verify(&text).unwrap().records().map(|record| record.unwrap().seq).collect()
    }
}

/// The sample's first event of this type, with some members replaced.
fn sample(kind: &str, changes: Value) -> Entry {
    let mut entries = every_entry().into_iter().map(|entry| serde_json::to_value(entry).unwrap());
    let mut entry = entries.find(|entry| entry["event"]["type"] == kind).unwrap();
    let event = entry["event"].as_object_mut().unwrap();
    event.insert("policy".into(), json!(Digest::of(POLICY.as_bytes())));
    event.extend(changes.as_object().unwrap().clone());
    serde_json::from_value(entry).unwrap()
}

fn approved_delete() -> [Entry; 4] {
    ["session_started", "asked", "decided", "finished"].map(|kind| sample(kind, json!({})))
}

fn stranger(text: &str) -> Entry {
    Entry { session: Some("s2".into()), uid: Some(1001), ..entry(text) }
}

fn session(id: &str) -> Selection {
    Selection { session: Some(id.into()), ..Selection::default() }
}

#[test]
fn a_user_gets_all_their_own_records_and_no_other() {
    let [started, asked, decided, finished] = approved_delete();
    let story = Story::of(&[started, stranger("private"), asked, decided, finished]);
    assert_eq!(story.numbers(1000, Selection::default()), [1, 3, 4, 5]);
    assert_eq!(story.numbers(0, Selection::default()), [1, 2, 3, 4, 5]);
    assert_eq!(story.numbers(0, session("s2")), [2]);
    assert!(matches!(story.export(1000, &session("s2")), Err(Error::NoSession(_))));

    let (text, foreign) = (story.bundle(), &story.chain.lines()[1]);
    assert!(!text.contains("private") && !text.contains(&foreign[9..73]));
    let bundle = story.verify(&text).unwrap();
    assert_eq!((bundle.policies, bundle.unmatched.len()), (1, 0));
    let policy: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    assert_eq!(policy["text"], POLICY);
}

#[test]
fn a_time_range_brings_the_requests_that_were_open_at_its_start() {
    let story =
        Story::of(&[&approved_delete()[..], &approved_delete()[1..], &[entry("")]].concat());
    let records = Vec::from_iter(vaultsudo_audit::read(&story.chain.layout).unwrap());
    let time = |seq: usize| Some(records[seq - 1].as_ref().unwrap().time.clone());
    let range = |since, until| Selection { session: None, since: time(since), until: time(until) };
    assert_eq!(story.numbers(1000, range(7, 8)), [5, 6, 7]);
    assert_eq!(story.numbers(1000, range(5, 6)), [5]);
    assert_eq!(story.numbers(1001, range(1, 8)), [0; 0]);
}

#[test]
fn a_checkpoint_vouches_only_as_far_back_as_the_links_are_unbroken() {
    let mut story = Story::of(&[entry("a"), stranger("b")]);
    let mut kept = vec![anchor::Witness::parse(&story.writer.witness()).unwrap()];
    story.writer.append(&[entry("c"), entry("d")]).unwrap();
    kept.push(anchor::Witness::parse(&story.writer.witness()).unwrap());
    let vouched = |bundle: &Bundle, kept| {
        bundle.testimony(kept).map(|it| (it.agreed, it.vouched)).map_err(|it| it.to_string())
    };
    let whole = story.export(0, &Selection::default()).unwrap();
    assert_eq!(vouched(&story.verify(&whole).unwrap(), &kept[..]), Ok((2, 4)));
    assert_eq!(vouched(&story.verify(&whole).unwrap(), &kept[..1]), Ok((1, 2)));

    let own = story.bundle();
    let mut own = story.verify(&own).unwrap();
    assert_eq!(vouched(&own, &kept[..]), Ok((1, 2)));
    assert!(vouched(&own, &kept[..1]).unwrap_err().contains("nothing to compare"));
    // What a host's root would sign, to hide record 2.
    own.manifest.uid = None;
    assert!(vouched(&own, &kept[..]).unwrap_err().contains("leaves some out"));
}

#[test]
fn no_byte_of_a_bundle_can_change() {
    let mut story = Story::of(&approved_delete()[..1]);
    let mut text = story.bundle().into_bytes();
    for at in 0..text.len() {
        // Every byte, and every bit of some.
        let flip = 1 << (at % 8);
        text[at] ^= flip;
        assert!(Bundle::verify(&text, &story.trusted).is_err(), "byte {at} changed");
        text[at] ^= flip;
        assert!(Bundle::verify(&text[..at], &story.trusted).is_err(), "cut at {at}");
    }
    assert!(Bundle::verify(&text, &story.trusted).is_ok());
    story.trusted = key(7).verifying_key();
    assert!(matches!(story.verify(&story.bundle()), Err(Flaw::OtherKey(_))));
}

#[test]
fn each_kind_of_change_is_named() {
    let story = Story::of(&approved_delete());
    let flaw = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = Vec::from_iter(story.bundle().split_inclusive('\n').map(String::from));
        change(&mut lines);
        story.verify(&lines.concat()).err().unwrap()
    };
    assert_eq!(flaw(&|lines| lines[3] = lines[3].replace("notes", "other")), Flaw::Changed(4));
    assert_eq!(flaw(&|lines| lines[1] = lines[1].replace("name", "game")), Flaw::Changed(2));
    assert_eq!(flaw(&|lines| drop(lines.remove(4))), Flaw::Count { found: 3, signed: 4 });
    assert_eq!(flaw(&|it| it.insert(4, it[4].clone())), Flaw::Count { found: 5, signed: 4 });
    assert_eq!(flaw(&|lines| lines.swap(3, 4)), Flaw::Content);
    assert_eq!(flaw(&|lines| drop(lines.pop())), Flaw::NoManifest);
    assert_eq!(flaw(&|lines| lines.push(lines[2].clone())), Flaw::NoManifest);
    let signed_as_a_record = |lines: &mut Vec<String>| {
        let manifest = lines.pop().unwrap();
        let inner = &manifest[r#"{"manifest":"#.len()..manifest.len() - 2];
        let forged = seal(body(inner), RECORD_DOMAIN, &story.chain.signing_key());
        lines.push(format!("{{\"manifest\":{}}}\n", forged.trim_end()));
    };
    assert!(matches!(flaw(&signed_as_a_record), Flaw::Manifest(_)));
    assert_eq!(
        Bundle::verify(&vec![0; MAX_BUNDLE + 1], &story.trusted).err(),
        Some(Flaw::TooLarge)
    );
}

#[test]
fn signed_records_that_disagree_on_the_action_fail() {
    let other = json!({"hash": Digest::of(b"another action")});
    for (at, changed, fails) in [
        (1, sample("asked", other.clone()), 2),
        (2, sample("decided", other.clone()), 3),
        (3, sample("finished", other), 4),
        (2, sample("decided", json!({"decision": {"outcome": "expired"}})), 4),
    ] {
        let mut entries = approved_delete();
        entries[at] = changed;
        let story = Story::of(&entries);
        let flaw = story.verify(&story.bundle()).err().unwrap();
        assert!(matches!(flaw, Flaw::Record(seq, _) if seq == fails), "{flaw}");
    }
}

#[test]
fn an_old_key_verifies_after_rotations_and_pruning_and_what_is_missing_is_said() {
    let [started, asked, decided, _] = approved_delete();
    let mut story = Story::of(&[asked]);
    let before = story.bundle();
    story.writer.rotate(key(2)).unwrap();
    prune(&story.chain, &mut story.writer, SystemTime::now());
    story.writer.rotate(key(3)).unwrap();
    story.writer.append(&[started, decided]).unwrap();
    fs::remove_dir_all(story.chain.layout.audit().join("policies")).unwrap();

    let text = story.bundle();
    for trusted in [story.trusted, key(2).verifying_key(), key(3).verifying_key()] {
        let bundle = Bundle::verify(text.as_bytes(), &trusted).unwrap();
        assert_eq!((bundle.manifest.first, &bundle.unmatched[..]), (3, &[6][..]));
        assert_eq!(bundle.manifest.lost_policies, [Digest::of(POLICY.as_bytes())]);
    }
    // Whoever stole a retired key cannot fool an auditor who has a later one.
    let retired = Bundle::verify(before.as_bytes(), &key(2).verifying_key());
    assert!(matches!(retired, Err(Flaw::OtherKey(_))));
}

#[test]
fn a_damaged_chain_gives_no_bundle() {
    let story = Story::of(&[entry("mine"), stranger("theirs"), entry("mine")]);
    story.chain.store(story.chain.lines().concat().replace("theirs", "edited"));
    assert!(matches!(story.export(1000, &session("s1")), Err(Error::Broken { record: 2, .. })));
}

#[test]
fn a_key_reads_as_people_save_it_and_a_secret_one_does_not() {
    let story = Story::of(&[]);
    let file = fs::read_to_string(story.chain.layout.public_key()).unwrap();
    let saved = format!("\u{feff}\r\n{}\r\n\r\n", file.trim_end());
    for text in [file, saved, hex::encode_upper(story.trusted)] {
        assert_eq!(trusted_key(&text), Some(story.trusted));
    }
    assert_eq!(trusted_key(&fs::read_to_string(story.chain.key()).unwrap()), None);
}
