//! A key, a list and a signature, split at zero bytes, are read without a panic. A list names only
//! policy files of its own folder, and errors are safe to print.
#![no_main]

use vaultsudo_policy::Source;
use vaultsudo_policy::signed::{Proof, hashes};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(3, |byte| *byte == 0);
    let [key, list, signature] = ["a.pub", "list", "signature"]
        .map(|name| Source { name: name.into(), bytes: parts.next().unwrap_or_default().into() });
    let listed = hashes(&list).unwrap_or_default();
    assert!(listed.keys().all(|name| name.ends_with(".toml") && !name.contains('/')));
    if let Err(error) = (Proof { keys: vec![key], list, signature }).verify(&[], &[]) {
        assert!(!error.to_string().contains(char::is_control));
    }
});
