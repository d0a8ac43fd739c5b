//! A tool's name on the first line, and its arguments as JSON.
#![no_main]

use vaultsudo_common::text::printable;
use vaultsudo_common::tool::{Context, Name, Via};
use vaultsudo_common::warden::QUESTION_BYTES;
use vaultsudo_tools::{Json, classify, listing, report};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (name, text) = data.split_at(data.iter().position(|&it| it == b'\n').unwrap_or(0));
    let name = Name::parse(&String::from_utf8_lossy(name)).or(Name::parse("run")).unwrap();
    report(name.clone(), false, text);
    // Any text is also tried as a script, a statement, a path and a URL.
    let value = Json::Text(String::from_utf8_lossy(text).into());
    let each = || ["command", "sql", "path", "url"].map(|key| (key.into(), value.clone())).into();
    let json = Json::parse(text).unwrap_or_else(|_| Json::Object(each()));
    assert_eq!(Json::parse(json.canonical().as_bytes()).as_ref(), Ok(&json));
    let _ = listing("server", json.items());

    let context = Context { home: "/home/sam".into(), folder: "/shop".into(), in_session: false };
    let Ok(call) = classify(name, &json, Via::Check, &context) else { return };
    let shown = call.describe() + &call.in_full().unwrap_or_default().replace('\n', " ");
    assert_eq!(printable(&shown), shown);
    assert!(serde_json::to_vec(&call).unwrap().len() < QUESTION_BYTES);
});
