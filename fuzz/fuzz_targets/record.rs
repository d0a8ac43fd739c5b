//! A record line that parses is printable. The input is also tried as a body under its true hash,
//! which a fuzzer would never find.
#![no_main]

use vaultsudo_audit::Record;
use vaultsudo_common::Digest;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let body = text.split_once(r#""body":"#).map_or(text, |(_, body)| body).trim_end();
    let body = body.strip_suffix('}').unwrap_or(body);
    let hash = Digest::of(body.as_bytes());
    let sealed = format!(r#"{{"hash":"{hash}","body":{body}}}"#);
    for record in [text, &sealed].into_iter().flat_map(Record::parse) {
        assert!(!record.line().contains(char::is_control));
        assert!(!record.time.contains(char::is_control));
    }
});
