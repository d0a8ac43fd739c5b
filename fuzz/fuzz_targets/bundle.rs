//! No bundle panics its verifier. The input is also tried as lines under a true manifest, with each
//! body under its true hash, which a fuzzer would never find.
#![no_main]

use ed25519_dalek::{Signer, SigningKey};
use vaultsudo_audit::bundle::Bundle;
use vaultsudo_common::Digest;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let key = SigningKey::from_bytes(&[9; 32]);
    assert!(Bundle::verify(text.as_bytes(), &key.verifying_key()).is_err());
    if let Ok(bundle) = Bundle::verify(signed(text, &key).as_bytes(), &key.verifying_key()) {
        for record in bundle.records().flatten() {
            assert!(!record.summary().contains(char::is_control));
        }
    }
});

fn signed(text: &str, key: &SigningKey) -> String {
    let mut content = String::from("{\"bundle\":\"vaultsudo-audit\",\"v\":1}\n");
    let mut records = 0;
    for line in text.lines() {
        if line.starts_with(r#"{"v":"#) {
            content += &format!(r#"{{"hash":"{}","body":{line}}}"#, Digest::of(line.as_bytes()));
            records += 1;
        } else {
            content += line;
        }
        content += "\n";
    }
    let digest = Digest::of(content.as_bytes());
    let body = format!(
        r#"{{"v":1,"made":"","by":0,"selection":{{}},"first":1,"last":{},"head":"{digest}","records":{records},"content":"{digest}","lost_policies":[],"rotations":[]}}"#,
        u64::MAX
    );
    let hash = Digest::of(body.as_bytes());
    let signature = key.sign(&[&b"vaultsudo-audit-manifest-v1\0"[..], &hash.0].concat());
    let (key, sig) = (hex::encode(key.verifying_key()), hex::encode(signature.to_bytes()));
    let manifest = format!(r#"{{"hash":"{hash}","key":"{key}","sig":"{sig}","body":{body}}}"#);
    format!("{content}{{\"manifest\":{manifest}}}\n")
}
