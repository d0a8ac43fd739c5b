//! Redacts the input as a text, as a command with a zero byte between arguments, and as prose. Each
//! gives the same result twice, and a text changes only by gaining markers.
#![no_main]

use std::sync::LazyLock;

use vaultsudo_common::Bytes;
use vaultsudo_redact::{Key, MARK, Redactor, conceal};

static KEY: LazyLock<Key> = LazyLock::new(Key::random);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let redact = || {
        let redactor = Redactor::new(&KEY, "s1");
        let mut text = Bytes::from(data);
        redactor.text(&mut text);
        let mut argv = data.split(|&byte| byte == 0).map(Bytes::from).collect();
        redactor.command(&mut argv);
        (text, argv, conceal(&String::from_utf8_lossy(data)))
    };
    let first = redact();
    assert!(first == redact());
    let (text, argv, _) = first;
    assert!(text.0 == data || String::from_utf8_lossy(&text.0).contains(MARK));
    assert!(!argv.is_empty());
});
