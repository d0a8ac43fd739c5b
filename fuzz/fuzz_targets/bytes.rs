//! Any bytes survive JSON, and show with no control character.
#![no_main]

use vaultsudo_common::Bytes;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let bytes = Bytes(data.into());
    let json = serde_json::to_string(&bytes).unwrap();
    assert_eq!(serde_json::from_str::<Bytes>(&json).unwrap(), bytes);
    assert!(!bytes.to_string().contains(char::is_control));
    let _ = Bytes::try_from(String::from_utf8_lossy(data).into_owned());
});
