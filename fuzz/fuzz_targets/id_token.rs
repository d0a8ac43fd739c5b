//! No ID token opens under keys whose secrets nobody has, and a refusal is safe to print. The parts
//! are encoded here, since the fuzzer would seldom find JSON through base64.
#![no_main]

#[expect(dead_code)]
#[path = "../../vaultsudo-courier/src/ciba/id_token.rs"]
mod id_token;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: (&str, [&[u8]; 3], [&[u8]; 2])| {
    let (raw, parts, members) = input;
    let [a, b] = members.map(|it| URL_SAFE_NO_PAD.encode(it));
    let keys = json!({"keys": [
        {"kty": "RSA", "n": a, "e": b},
        {"kty": "EC", "crv": "P-256", "x": a, "y": b},
        raw,
    ]});
    let keys = serde_json::from_value(keys).unwrap();
    for token in [raw, &parts.map(|it| URL_SAFE_NO_PAD.encode(it)).join(".")] {
        assert!(!id_token::open(token, "", &keys).unwrap_err().contains(char::is_control));
    }
});
