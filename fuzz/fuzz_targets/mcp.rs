//! What the MCP proxy forwards is one line, and means what was judged.
#![no_main]

use vaultsudo_tools::{Json, mcp};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(message) = Json::parse(text.as_bytes()) else { return };
    let line = mcp::one_line(text);
    assert_eq!(line.matches(['\r', '\n', '\u{85}', '\u{2028}', '\u{2029}']).count(), 1);
    assert_eq!(Json::parse(line.as_bytes()).as_ref(), Ok(&message));
    if mcp::read("server", &message) == Ok(mcp::Message::Chatter) {
        assert_ne!(message.get("method").and_then(Json::text), Some(mcp::CALL));
    }
});
