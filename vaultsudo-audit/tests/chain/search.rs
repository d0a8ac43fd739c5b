use std::time::Duration;

use vaultsudo_audit::{LONGEST_FOUND, Record, read, read_near, search};
use vaultsudo_common::client::Search;
use vaultsudo_common::record::Entry;

use crate::scratch::{Scratch, entry, every_entry};

/// The numbers on all pages, and how many lines were skipped. No page goes past one segment.
fn find(scratch: &Scratch, mut query: Search, uid: Option<u32>) -> (Vec<u64>, u64) {
    let (mut found, mut skipped) = (Vec::new(), 0);
    loop {
        let (records, page) =
            search(&scratch.layout, &query, uid.as_ref().map(std::slice::from_ref), Duration::ZERO)
                .unwrap();
        assert!(records.len() <= query.limit);
        found.extend(records.iter().map(|record| record.seq));
        skipped += page.skipped;
        query.before = page.next;
        if page.next.is_none() {
            return (found, skipped);
        }
    }
}

fn text(text: &str) -> Search {
    Search { text: text.into(), limit: 7, ..Search::default() }
}

#[test]
fn a_search_agrees_with_reading_every_record() {
    let scratch = Scratch::new();
    let mut chain = scratch.open();
    for round in 0..8 {
        // Lines shorter and longer than a block.
        let long = entry(&format!("Café \"{round}\" {}", "x".repeat(round * round * 6000)));
        let other = Entry { session: Some("s9".into()), uid: Some(7), ..long.clone() };
        chain.append(&[every_entry(), vec![long, other]].concat()).unwrap();
    }
    let all: Vec<Record> = read(&scratch.layout).unwrap().map(Result::unwrap).collect();
    let agrees = |query: Search, uid, is_wanted: &dyn Fn(&Record) -> bool| {
        let wanted: Vec<_> = all.iter().rev().filter(|it| is_wanted(it)).map(|it| it.seq).collect();
        assert!(!wanted.is_empty());
        assert_eq!(find(&scratch, query.clone(), uid), (wanted, 0), "{query:?}");
    };
    agrees(text(""), None, &|_| true);
    agrees(text(""), Some(7), &|it| it.entry.uid == Some(7));
    agrees(text("\"3\"  cAFé"), None, &|it| it.summary().contains("Café \"3\""));
    agrees(text(&all[5].hash.to_string()[..12]), None, &|it| it.seq == 6);
    agrees(Search { session: Some("s9".into()), ..text("") }, None, &|it| it.entry.uid == Some(7));
    let denied = Search { outcome: Some("denied".into()), ..text("") };
    agrees(denied, None, &|it| it.outcome() == Some("denied"));
    let kinds = Search { kinds: vec!["asked".into(), "never".into()], ..text("") };
    agrees(kinds, None, &|it| ["asked", "never"].contains(&it.kind()));
    let (since, until) = (&all[30].time, &all[90].time);
    let span = Search { since: Some(since.clone()), until: Some(until.clone()), ..text("") };
    agrees(span, None, &|it| (since..until).contains(&&it.time));
    assert_eq!(find(&scratch, text("salt"), None), (vec![], 0));
}

#[test]
fn it_crosses_segments_and_counts_what_it_leaves_out() {
    let scratch = Scratch::new();
    let mut chain = scratch.open();
    let huge = "x".repeat(8 * LONGEST_FOUND);
    for text in ["needle", &huge, "damaged needle", &huge, "needle"] {
        chain.append(&[entry(text)]).unwrap();
    }
    assert!(scratch.segment_from(5).exists());
    assert_eq!(read_near(&scratch.layout, 5).unwrap().count(), 1);
    scratch.store(String::from_utf8(scratch.bytes()).unwrap().replace("damaged", "changed"));
    assert_eq!(find(&scratch, text("needle"), None), (vec![5, 1], 3));
}
