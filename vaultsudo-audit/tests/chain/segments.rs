//! Segments rotate, and only pruning may take one away.

use std::fs;
use std::time::{Duration, SystemTime};

use vaultsudo_audit::{Chain, Error, Fault, Pruning, SEGMENT_BYTES, read, verify};

use crate::rotation::{key, verified_by};
use crate::scratch::{Scratch, entry};

/// Segments 1, 3 and 5, of two records each. The time lies between records 3 and 4.
fn three_segments() -> (Scratch, Chain, SystemTime) {
    let chain = Scratch::new();
    let mut writer = chain.open();
    let mut records = Vec::new();
    for _ in 0..3 {
        writer.begin_segment().unwrap();
        (0..2).for_each(|_| records.extend(writer.append(&[entry("something")]).unwrap()));
    }
    (chain, writer, humantime::parse_rfc3339(&records[3].time).unwrap())
}

pub fn prune(chain: &Scratch, writer: &mut Chain, before: SystemTime) -> bool {
    let plan = Pruning::plan(&chain.layout, &writer.key(), before).unwrap();
    let record = writer.prune(&plan, 0).unwrap();
    record.map(|record| Pruning::sweep(&chain.layout, &record).unwrap()).is_some()
}

fn span(chain: &Scratch) -> (u64, u64) {
    verify(&chain.layout).map(|verified| (verified.first, verified.records)).unwrap()
}

#[test]
fn a_full_segment_is_followed_by_another() {
    let chain = Scratch::new();
    chain.open().append(&[entry(&"x".repeat(SEGMENT_BYTES as usize))]).unwrap();
    chain.add(2);
    assert_eq!(fs::read_to_string(chain.segment_from(2)).unwrap().lines().count(), 2);
    assert_eq!(chain.verified(), 3);
}

#[test]
fn a_segment_takes_no_commit_once_it_is_a_day_old() {
    let chain = Scratch::with(1);
    let born = fs::metadata(chain.segment()).unwrap().created().unwrap();
    let (day, second) = (Duration::from_secs(24 * 60 * 60), Duration::from_secs(1));
    // A clock that was set back ends nothing, and a restart does not make a segment young again.
    for now in [born - day, born + day - second, born + day] {
        chain.open().append_at(&[entry("something")], now).unwrap();
    }
    assert_eq!(chain.lines().len(), 3);
    assert_eq!(fs::read_to_string(chain.segment_from(4)).unwrap().lines().count(), 1);
    assert_eq!(chain.verified(), 4);
}

#[test]
fn a_crash_around_a_new_segment_loses_nothing() {
    let chain = Scratch::with(1);
    let note = fs::read(chain.note()).unwrap();
    chain.open().begin_segment().unwrap();
    assert_eq!((chain.verified(), chain.add(2)), (1, 3));
    fs::write(chain.note(), note).unwrap();
    let second = fs::read(chain.segment_from(2)).unwrap();
    fs::write(chain.segment_from(2), &second[..second.len() - 9]).unwrap();
    assert_eq!((chain.verified(), chain.add(1), chain.verified()), (2, 3, 3));
}

#[test]
fn a_segment_deleted_by_hand_is_named_and_outlasts_the_next_writer() {
    let faults = [Fault::Dropped { next: 3 }, Fault::Dropped { next: 5 }, Fault::Cut { last: 6 }];
    for (first, fault) in [1, 3, 5].into_iter().zip(faults) {
        let (chain, ..) = three_segments();
        fs::remove_file(chain.segment_from(first)).unwrap();
        assert_eq!(chain.fault().2, fault);
        assert_eq!((chain.add(1), chain.fault().0), (7, first));
        let key = chain.signing_key().verifying_key();
        let refused = Pruning::plan(&chain.layout, &key, SystemTime::now());
        assert!(matches!(refused, Err(Error::Broken { .. })));
    }
}

#[test]
fn a_segment_that_was_cut_or_renamed_is_named() {
    let (chain, ..) = three_segments();
    fs::rename(chain.segment_from(3), chain.segment_from(4)).unwrap();
    assert!(matches!(chain.fault(), (3, 1, Fault::Changed(_))));
    chain.store(chain.bytes().trim_ascii_end());
    assert!(matches!(chain.fault(), (2, 2, Fault::Changed(_))));
}

#[test]
fn pruning_takes_whole_old_segments_and_excuses_no_other() {
    let (chain, mut writer, time) = three_segments();
    assert!(!prune(&chain, &mut writer, SystemTime::UNIX_EPOCH));
    assert!(prune(&chain, &mut writer, time));
    assert_eq!(span(&chain), (3, 7));
    let last = read(&chain.layout).unwrap().last().unwrap().unwrap();
    assert_eq!(last.summary(), "records before 3 pruned by uid 0");

    fs::remove_file(chain.segment_from(3)).unwrap();
    assert_eq!(chain.fault(), (3, 1, Fault::Dropped { next: 5 }));
}

#[test]
fn pruning_can_stop_after_any_segment_and_be_run_again() {
    let (chain, mut writer, _) = three_segments();
    let segments = [5, 3, 1].map(|first| (first, fs::read(chain.segment_from(first)).unwrap()));
    assert!(prune(&chain, &mut writer, SystemTime::now()));
    assert_eq!(span(&chain), (7, 7));
    for (first, bytes) in segments {
        fs::write(chain.segment_from(first), bytes).unwrap();
        assert_eq!(span(&chain), (first, 7));
    }
    drop(writer);
    assert!(prune(&chain, &mut chain.open(), SystemTime::now()));
    assert_eq!(span(&chain), (8, 8));
}

#[test]
fn the_first_key_still_verifies_once_its_rotation_is_pruned() {
    let (chain, mut writer, _) = three_segments();
    writer.rotate(key(2)).unwrap();
    for last in [8, 9] {
        assert!(prune(&chain, &mut writer, SystemTime::now()));
        assert_eq!(verified_by(&chain, &chain.signing_key()).unwrap(), [last]);
    }
}
