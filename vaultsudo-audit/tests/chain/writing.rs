//! Ordinary use.

use std::fs;

use vaultsudo_audit::{Chain, Error, MAX_LINE, Record, read, verify};

use crate::scratch::{Scratch, entry, link};

#[test]
fn what_is_appended_reads_back_across_restarts() {
    let chain = Scratch::new();
    assert_eq!(chain.open().append(&[]).unwrap(), []);
    assert_eq!(chain.verified(), 0);
    let mut written = chain.open().append(&[entry("a"), entry("b\n\u{7f}é🦀")]).unwrap();
    written.extend(chain.open().append(&[entry("c")]).unwrap());

    assert_eq!(Vec::from_iter(read(&chain.layout).unwrap().map(Result::unwrap)), written);
    assert_eq!(Record::parse(&written[1].line()).unwrap(), written[1]);
    assert_eq!((written[2].seq, written[2].prev.to_string()), (3, link(&written[1].line())));
    let verified = verify(&chain.layout).unwrap();
    assert_eq!((verified.records, verified.head), (3, written[2].hash));
}

#[test]
fn there_is_one_writer_at_a_time() {
    let chain = Scratch::new();
    let first = chain.open();
    assert!(matches!(Chain::open(&chain.layout), Err(Error::Busy(_))));
    drop(first);
    chain.open();
}

#[test]
fn the_longest_record_reads_back_and_a_longer_one_fails_its_batch() {
    let chain = Scratch::new();
    let mut writer = chain.open();
    let room = MAX_LINE - 1 - writer.append(&[entry("")]).unwrap()[0].line().len();
    let result = writer.append(&[entry("small"), entry(&"x".repeat(room + 1))]);
    assert!(matches!(result, Err(Error::TooLong(_))));
    writer.append(&[entry(&"x".repeat(room))]).unwrap();
    assert_eq!(chain.verified(), 2);
}

#[test]
fn opening_reads_only_the_end_of_the_chain() {
    let bytes_read = || -> usize {
        let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    };
    let chain = Scratch::new();
    chain.open().append(&vec![entry(&"x".repeat(50_000)); 20]).unwrap();
    chain.add(1);
    for has_note in [true, false] {
        if !has_note {
            fs::remove_file(chain.note()).unwrap();
        }
        let before = bytes_read();
        chain.open();
        assert!(bytes_read() - before < 50_000);
    }
}
