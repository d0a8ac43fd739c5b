//! A policy file is refused with a message, or compiles.
#![no_main]

use vaultsudo_policy::{Source, load};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match load(&[Source { name: "site.toml".into(), bytes: data.into() }]) {
        Ok(rules) => drop(vaultsudo_fuzz::compile(&rules).zones()),
        Err(error) => assert!(error.to_string().starts_with("site.toml")),
    }
});
