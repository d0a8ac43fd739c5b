//! A `.env` file yields the same settings with a byte order mark and CRLF, and each is in its text.
#![no_main]

#[path = "../../vaultsudo-cli/src/run/broker/dotenv.rs"]
mod dotenv;

fn settings(text: &str) -> Vec<(&str, &str, bool)> {
    dotenv::lines(text).map(|line| (line.name, line.value, line.is_comment)).collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let found = settings(text);
    assert!(found.iter().all(|(name, value, _)| text.contains(name) && text.contains(value)));
    assert_eq!(found, settings(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
});
