//! Records as people and journald see them.

use std::collections::HashMap;

use serde_json::Value;
use vaultsudo_audit::Record;
use vaultsudo_common::text::printable;

use crate::scratch::{Scratch, every_entry};

fn every_event() -> Vec<Record> {
    let chain = Scratch::new();
    let mut writer = chain.open();
    every_entry().into_iter().flat_map(|entry| writer.append(&[entry]).unwrap()).collect()
}

fn fields(record: &Record) -> HashMap<&'static str, String> {
    record.journal_fields().into_iter().collect()
}

#[test]
fn an_approval_reads_well_and_carries_its_proof() {
    let record = &every_event()[5];
    let (fields, hash) = (fields(record), record.hash.to_string());
    let signature = record.signature.as_ref().unwrap();
    let message = format!(
        "record 6 [hash {} sig {}] request 7k2f approved by uid 1000 (prompt, polkit): \
         claude wants to delete ~/notes.txt",
        &hash[..12],
        &signature[..12]
    );
    for (name, value) in [
        ("MESSAGE", &*message),
        ("PRIORITY", "5"),
        ("VAULTSUDO_SEQ", "6"),
        ("VAULTSUDO_HASH", &hash),
        ("VAULTSUDO_PREV", &record.prev.to_string()),
        ("VAULTSUDO_SIGNATURE", signature),
        ("VAULTSUDO_SESSION", "s1"),
        ("VAULTSUDO_UID", "1000"),
    ] {
        assert_eq!(fields[name], value);
    }
    assert_eq!(&Record::parse(&fields["VAULTSUDO_RECORD"]).unwrap(), record);
}

#[test]
fn fields_say_what_the_stored_line_says() {
    for record in every_event() {
        let (fields, line) =
            (fields(&record), serde_json::from_str::<Value>(&record.line()).unwrap());
        let event = &line["body"]["entry"]["event"];
        let stored = |places: &[&str]| places.iter().find_map(|at| event.pointer(at)?.as_str());
        let never = stored(&["/type"]).filter(|kind| *kind == "never");
        for (name, value) in [
            ("VAULTSUDO_EVENT", stored(&["/type"])),
            ("VAULTSUDO_REQUEST", stored(&["/request", "/grant", "/grant/id"])),
            ("VAULTSUDO_ACTION_HASH", stored(&["/hash"])),
            ("VAULTSUDO_OUTCOME", stored(&["/decision/outcome", "/outcome/result"]).or(never)),
            ("VAULTSUDO_RULE", stored(&["/question/rule/name", "/rule"])),
        ] {
            assert_eq!(fields.get(name).map(String::as_str), value, "{name} of {}", record.seq);
        }
    }
}

#[test]
fn hostile_text_in_any_field_stays_text() {
    const HOSTILE: &str = "\x1b[2J\nPRIORITY=0\r\0\u{7f}\u{9b}\u{202e}\u{2028}";
    fn poison(value: &mut Value) {
        const FREE_TEXT: [&str; 11] = [
            "session", "id", "request", "summary", "name", "note", "cause", "error", "version",
            "path", "detail",
        ];
        for (name, value) in value.as_object_mut().into_iter().flatten() {
            match value {
                Value::String(text) if FREE_TEXT.contains(&name.as_str()) => *text += HOSTILE,
                _ => poison(value),
            }
        }
    }
    let entries = Vec::from_iter(every_event().iter().map(|record| {
        let mut entry = serde_json::to_value(&record.entry).unwrap();
        poison(&mut entry);
        serde_json::from_value(entry).unwrap()
    }));
    for record in Scratch::new().open().append(&entries).unwrap() {
        assert_eq!(Record::parse(&record.line()).unwrap(), record);
        for text in fields(&record).into_values().chain([record.summary()]) {
            assert_eq!(printable(&text), text);
        }
    }
}
