//! A file of checkpoints and a TPM's quote come from outside, and are read without a panic.
#![no_main]

use vaultsudo_audit::anchor::Witness;
use vaultsudo_common::tpm::{Hex, Quote};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for witness in Witness::parse_all(&String::from_utf8_lossy(bytes)).into_iter().flatten() {
        assert!(!witness.time.contains(char::is_control));
    }
    let after = |magic: &[u8]| Hex([magic, bytes].concat());
    let quote = Quote { quote: after(b"\xffTCG\x80\x18"), signature: after(&[0, 0x18, 0, 0x0b]) };
    let _ = quote.data();
    assert!(quote.scalars().is_none_or(|scalars| scalars.len() == 64));
});
