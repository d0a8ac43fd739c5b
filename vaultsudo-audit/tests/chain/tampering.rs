//! Each kind of tampering is caught and named, and no writer covers it up.

use std::fs;

use ed25519_dalek::SigningKey;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use vaultsudo_audit::{Error, Fault, MAX_LINE, Record, read, verify};

use crate::scratch::{HEAD_DOMAIN, RECORD_DOMAIN, Scratch, body, entry, relink, seal, unsigned};

const LENGTH: usize = 5;

fn check<S: Strategy>(cases: u32, inputs: S, property: impl Fn(S::Value)) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let result = TestRunner::new(config).run(&inputs, |input| {
        property(input);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn any_changed_byte_names_its_record() {
    let chain = Scratch::with(3);
    chain.open().append(&[entry("a"), entry("b"), entry("c")]).unwrap();
    let good = chain.bytes();
    let newlines: Vec<_> = (0..good.len()).filter(|at| good[*at] == b'\n').collect();
    let place = prop_oneof![5 => 0..good.len(), 1 => prop::sample::select(newlines)];
    let value = prop_oneof![3 => any::<u8>(), 1 => prop::sample::select(&b"\0\n 0aA"[..])];
    check(128, (place, value), |(at, value)| {
        let mut bytes = good.clone();
        bytes[at] = if value == good[at] { !value } else { value };
        chain.store(bytes);
        let expected = 1 + good[..at].iter().filter(|byte| **byte == b'\n').count() as u64;
        let (record, line, fault) = chain.fault();
        assert_eq!((record, line), (expected, expected));
        assert!(matches!(fault, Fault::Changed(_)), "{fault:?}");
    });
}

#[test]
fn no_byte_of_a_line_has_a_second_spelling() {
    let good = Scratch::new().open().append(&[entry("é")]).unwrap().remove(0);
    let line = good.line();
    for at in 0..line.len() {
        for value in (0..128).filter(|value| *value != line.as_bytes()[at]) {
            let mut bytes = line.clone().into_bytes();
            bytes[at] = value;
            if let Ok(record) = Record::parse(str::from_utf8(&bytes).unwrap()) {
                assert!(
                    record.hash == good.hash && (82..283).contains(&at),
                    "byte {at} as {value}"
                );
            }
        }
    }
}

#[test]
fn any_dropped_run_of_records_is_named() {
    let chain = Scratch::with(LENGTH);
    let good = chain.lines();
    check(24, (1..=LENGTH, 1..3usize), |(first, count)| {
        let next = (first + count).min(LENGTH + 1);
        chain.store([&good[..first - 1], &good[next - 1..]].concat().concat());
        let fault = match next {
            ..=LENGTH => Fault::Dropped { next: next as u64 },
            _ => Fault::Cut { last: LENGTH as u64 },
        };
        assert_eq!(chain.fault(), (first as u64, first as u64, fault));
    });
}

#[test]
fn any_repeated_record_is_named() {
    let chain = Scratch::with(LENGTH);
    let good = chain.lines();
    check(32, (1..=LENGTH, 1..=LENGTH + 1), |(record, at)| {
        let mut lines = good.clone();
        lines.insert(at - 1, good[record - 1].clone());
        chain.store(lines.concat());
        let line = if at < record { at } else { at.max(record + 1) };
        let fault = Fault::Repeated { also: line as u64 };
        assert_eq!(chain.fault(), (record as u64, line as u64, fault));
    });
}

#[test]
fn any_swap_is_named_as_a_move() {
    let chain = Scratch::with(LENGTH);
    let good = chain.lines();
    check(24, prop::sample::subsequence(Vec::from_iter(1..=LENGTH as u64), 2), |pair| {
        let (early, late) = (pair[0], pair[1]);
        let mut lines = good.clone();
        lines.swap(early as usize - 1, late as usize - 1);
        chain.store(lines.concat());
        assert_eq!(chain.fault(), (early, early, Fault::Moved { to: late, found: late }));
    });
}

#[test]
fn any_cut_is_named_and_outlasts_the_next_writer() {
    let chain = Scratch::with(3);
    let (good, note) = (chain.bytes(), fs::read(chain.note()).unwrap());
    let ends: Vec<_> =
        (1..good.len()).filter(|at| good[*at] == b'\n' || good[at - 1] == b'\n').collect();
    check(24, prop_oneof![1..good.len(), prop::sample::select(ends)], |length| {
        chain.store(&good[..length]);
        fs::write(chain.note(), &note).unwrap();
        let first = 1 + good[..length].iter().filter(|byte| **byte == b'\n').count() as u64;
        assert_eq!(chain.fault(), (first, first, Fault::Cut { last: 3 }));
        drop(chain.open());
        assert_eq!(chain.fault().0, first);
        assert_eq!(chain.add(1), 4);
        assert_eq!(chain.fault().0, first);
        assert_eq!(read(&chain.layout).unwrap().last().unwrap().unwrap().seq, 4);
    });
}

#[test]
fn a_damaged_last_record_stays_and_is_not_taken_for_a_torn_write() {
    for (from_end, value) in [(1, b'x'), (1, 0), (20, b'x'), (20, 0), (20, b'\n')] {
        let chain = Scratch::with(2);
        let mut bytes = chain.bytes();
        let at = bytes.len() - from_end;
        bytes[at] = value;
        chain.store(&bytes);
        assert_eq!(chain.add(1), 3);
        assert!(chain.bytes().starts_with(&bytes));
        assert!(matches!(chain.fault(), (2, 2, Fault::Changed(_))));
    }
}

#[test]
fn a_deleted_chain_is_named_and_outlasts_the_next_writer() {
    let chain = Scratch::with(2);
    fs::remove_dir_all(chain.layout.audit()).unwrap();
    assert_eq!(chain.fault(), (1, 1, Fault::Deleted { last: 2 }));
    assert_eq!(chain.add(1), 3);
    assert_eq!(chain.fault(), (1, 1, Fault::Dropped { next: 3 }));
}

#[test]
fn a_cut_is_not_hidden_by_removing_or_forging_the_note() {
    for (kept, forge) in [(0, false), (2, false), (2, true)] {
        let chain = Scratch::with(3);
        chain.store(chain.lines()[..kept].concat());
        if forge {
            fs::copy(Scratch::with(kept).note(), chain.note()).unwrap();
        } else {
            fs::remove_file(chain.note()).unwrap();
        }
        let (kept, next) = (kept as u64, kept as u64 + 1);
        let error = verify(&chain.layout).unwrap_err();
        assert!(matches!(error, Error::NoHead { records, .. } if records == kept), "{error}");
        drop(chain.open());
        assert_eq!(chain.fault(), (next, next, Fault::Break));
        assert_eq!(chain.add(1), next);
        assert_eq!(chain.fault(), (next, next, Fault::Break));
    }
}

#[test]
fn tampering_under_a_live_writer_loses_no_later_record() {
    let cut = |chain: &Scratch| chain.store(&chain.lines()[0]);
    let replace = |chain: &Scratch| {
        let edited = chain.lines().concat().replace("second", "edited");
        fs::remove_file(chain.segment()).unwrap();
        chain.store(edited);
    };
    let delete = |chain: &Scratch| fs::remove_dir_all(chain.layout.audit()).unwrap();
    let extend = |chain: &Scratch| chain.push("junk\n");
    for (tamper, first) in [(cut as fn(&Scratch), 2), (replace, 2), (delete, 1), (extend, 3)] {
        let chain = Scratch::new();
        let mut writer = chain.open();
        writer.append(&[entry("first"), entry("second")]).unwrap();
        tamper(&chain);
        assert_eq!(chain.fault().0, first);
        let third = writer.append(&[entry("third")]).unwrap().remove(0);
        assert_eq!(read(&chain.layout).unwrap().last().unwrap().unwrap(), third);
        assert_eq!((third.seq, chain.fault().0), (3, first));
    }
}

#[test]
fn a_chain_signed_with_another_key_is_named() {
    let (chain, other) = (Scratch::with(2), Scratch::with(2));
    let (good, note) = (chain.lines(), fs::read(chain.note()).unwrap());
    chain.store(other.bytes());
    fs::copy(other.note(), chain.note()).unwrap();
    assert!(matches!(chain.fault(), (1, 1, Fault::OtherKey(_))));

    // The same entries under the true note, from the start and from the middle.
    fs::write(chain.note(), note).unwrap();
    let forger = SigningKey::from_bytes(&[7; 32]);
    for honest in [0, 1] {
        chain.store(relink(&good, |line, body| match good[..honest].contains(line) {
            true => line.clone(),
            false => seal(body, RECORD_DOMAIN, &forger),
        }));
        let fault = Fault::OtherKey(hex::encode(forger.verifying_key()));
        assert_eq!(chain.fault(), (honest as u64 + 1, honest as u64 + 1, fault));
    }
}

#[test]
fn a_rewrite_that_mends_every_hash_is_named_though_most_signatures_go_unchecked() {
    let chain = Scratch::with(LENGTH);
    let good = chain.lines();
    let edit = |body: &str| match body.contains(r#""seq":3,"#) {
        true => body.replace("something", "different"),
        false => body.into(),
    };
    // The old signatures, kept under the new hashes.
    chain.store(relink(&good, |line, body| {
        let fresh = unsigned(&edit(body));
        [&fresh[..73], &line[73..283], &fresh[73..]].concat()
    }));
    assert!(matches!(chain.fault(), (3, 3, Fault::Changed(_))));
    chain.store(relink(&good, |_, body| unsigned(&edit(body))));
    assert!(matches!(chain.fault(), (5, 5, Fault::Changed(_))));
}

#[test]
fn records_added_without_the_key_are_no_part_of_the_chain() {
    let chain = Scratch::with(2);
    let mut lines = chain.lines();
    lines.push(lines[1].replace(r#""seq":2"#, r#""seq":3"#));
    let forger = SigningKey::from_bytes(&[7; 32]);
    let forge = |frame: &dyn Fn(&str) -> String| {
        let is_forged = |line: &String| *line == lines[2];
        chain.store(relink(&lines, |line, body| match is_forged(line) {
            true => frame(body),
            false => line.clone(),
        }));
    };
    forge(&|body| seal(body, RECORD_DOMAIN, &forger));
    assert!(matches!(chain.fault(), (3, 3, Fault::OtherKey(_))));
    forge(&unsigned);
    assert_eq!(chain.verified(), 2);
}

#[test]
fn replacing_the_public_key_too_is_caught_by_the_note() {
    let (chain, other) = (Scratch::with(2), Scratch::with(2));
    chain.store(other.bytes());
    fs::copy(other.layout.public_key(), chain.layout.public_key()).unwrap();
    assert!(matches!(verify(&chain.layout), Err(Error::NoHead { .. })));
}

#[test]
fn a_signature_made_for_a_note_is_no_good_on_a_record() {
    let chain = Scratch::with(1);
    chain.store(seal(body(&chain.lines()[0]), HEAD_DOMAIN, &chain.signing_key()));
    assert!(matches!(chain.fault(), (1, 1, Fault::Changed(_))));
}

#[test]
fn records_from_another_history_of_the_same_key_are_caught() {
    let chain = Scratch::with(1);
    let (fork, note) = (chain.bytes(), fs::read(chain.note()).unwrap());
    chain.open().append(&[entry("one way"), entry("on")]).unwrap();
    let abandoned = chain.lines();
    chain.store(fork);
    fs::write(chain.note(), note).unwrap();
    chain.open().append(&[entry("another way")]).unwrap();

    chain.push(&abandoned[2]);
    assert!(matches!(chain.fault(), (3, 3, Fault::Changed(_))));
    chain.store(abandoned.concat());
    assert!(matches!(chain.fault(), (2, 2, Fault::Changed(_))));
    assert_eq!(chain.add(1), 4);
    assert_eq!(chain.fault(), (4, 4, Fault::Break));
}

#[test]
fn a_line_over_the_limit_is_refused_and_reading_goes_on() {
    let chain = Scratch::with(2);
    let lines = chain.lines();
    let padded = body(&lines[0]).replace("something", &"x".repeat(MAX_LINE));
    chain.store(seal(&padded, RECORD_DOMAIN, &chain.signing_key()) + &lines[1]);
    assert!(matches!(chain.fault(), (1, 1, Fault::Changed(_))));
    let records: Vec<_> = read(&chain.layout).unwrap().collect();
    assert!(matches!(records[..], [Err(Error::Unreadable { .. }), Ok(Record { seq: 2, .. })]));
}

#[test]
fn the_message_names_the_record_the_fault_and_the_line() {
    let chain = Scratch::with(3);
    let lines = chain.lines();
    chain.store([&*lines[0], &lines[1], &lines[0]].concat());
    let path = chain.segment();
    assert_eq!(
        verify(&chain.layout).unwrap_err().to_string(),
        format!(
            "record 1 was repeated: it also stands in the place of record 3 ({}, line 3)",
            path.display()
        )
    );
}
