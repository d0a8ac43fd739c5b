//! No BTF makes the search for a field panic or run on.
#![no_main]

// The loader's crate would need the BPF toolchain.
#[path = "../../vaultsudo-hooks/src/btf.rs"]
mod btf;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(btf) = btf::Btf::parse(data) {
        let _ = ["a.b", "a.b.c"].map(|path| btf.offset(path));
    }
});
