//! What a crash can leave on the disk is recovered, and is never called tampering.

use std::fs;

use vaultsudo_audit::{Fault, read, verify};

use crate::scratch::{Scratch, entry};

/// A chain of `noted + later` records, whose note got no further than `noted`.
fn lagging(noted: usize, later: usize) -> Scratch {
    let chain = Scratch::new();
    drop(chain.open());
    if noted > 0 {
        chain.add(noted);
    }
    let note = fs::read(chain.note()).unwrap();
    chain.add(later);
    fs::write(chain.note(), note).unwrap();
    chain
}

#[test]
fn a_write_that_stops_short_is_removed() {
    for noted in [0, 1] {
        for missing in [1, 2, 100, 400] {
            let chain = lagging(noted, 2);
            let bytes = chain.bytes();
            chain.store(&bytes[..bytes.len() - missing]);
            let whole = noted as u64 + 1;
            let before = verify(&chain.layout).unwrap();
            assert_eq!((before.records, before.unfinished), (whole, true));
            assert_eq!(read(&chain.layout).unwrap().map(Result::unwrap).count() as u64, whole);

            assert_eq!(chain.add(1), whole + 1);
            let after = verify(&chain.layout).unwrap();
            assert_eq!((after.records, after.unfinished), (whole + 1, false));
        }
    }
}

#[test]
fn a_commit_is_in_the_chain_whole_or_not_at_all() {
    let chain = Scratch::with(1);
    let (note, durable) = (fs::read(chain.note()).unwrap(), chain.bytes());
    chain.open().append(&[entry("a"), entry("b"), entry("c")]).unwrap();
    let bytes = chain.bytes();
    let ends = (durable.len()..bytes.len() - 1).filter(|at| bytes[*at] == b'\n');
    for length in ends.flat_map(|end| [end, end + 1, end + 50]) {
        chain.store(&bytes[..length]);
        fs::write(chain.note(), &note).unwrap();
        let before = verify(&chain.layout).unwrap();
        assert_eq!((before.records, before.unfinished), (1, true));
        drop(chain.open());
        assert_eq!(chain.bytes(), durable);
    }
}

#[test]
fn a_write_whose_later_blocks_alone_reached_the_disk_is_removed() {
    let chain = lagging(1, 3);
    let (mut bytes, durable) = (chain.bytes(), chain.lines()[0].len());
    bytes[durable..durable + 512].fill(0);
    chain.store(bytes);
    assert_eq!(chain.verified(), 1);
    assert_eq!(chain.add(1), 2);
    assert_eq!(chain.verified(), 2);
}

#[test]
fn a_note_that_lags_is_no_fault_and_catches_up() {
    let chain = lagging(1, 2);
    assert_eq!(chain.verified(), 3);
    let _writer = chain.open();
    chain.store(chain.lines()[..2].concat());
    assert_eq!(chain.fault(), (3, 3, Fault::Cut { last: 3 }));
}

#[test]
fn a_changed_record_past_the_note_is_still_tampering() {
    let chain = lagging(1, 2);
    let mut lines = chain.lines();
    lines[1] = lines[1].replace("something", "different");
    chain.store(lines.concat());
    assert_eq!(chain.add(1), 4);
    assert!(matches!(chain.fault(), (2, 2, Fault::Changed(_))));
}

#[test]
fn either_copy_of_a_torn_note_serves() {
    for copy in [0, 4096] {
        let chain = Scratch::with(2);
        let (good, mut note) = (chain.lines(), fs::read(chain.note()).unwrap());
        note[copy + 100..copy + 300].fill(0);
        fs::write(chain.note(), note).unwrap();
        chain.store(&good[0]);
        assert_eq!(chain.fault(), (2, 2, Fault::Cut { last: 2 }));
        chain.store(good.concat());
        assert_eq!((chain.add(1), chain.verified()), (3, 3));
    }
}

#[test]
fn a_first_start_can_stop_after_any_of_its_files() {
    for done in 0..4 {
        let chain = Scratch::new();
        drop(chain.open());
        let made = [chain.note(), chain.key(), chain.layout.public_key(), chain.segment()];
        made[done..].iter().for_each(|file| fs::remove_file(file).unwrap());
        if done < 3 {
            fs::write(made[done].with_added_extension("new"), "half").unwrap();
        }
        assert_eq!((chain.add(1), chain.verified()), (1, 1));
    }
}
