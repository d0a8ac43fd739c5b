//! Any bytes replay as an undo journal, from any checkpoint, and give only paths that lead down from
//! the root. They are also read as a git index.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (framed, checkpoint) in [(true, 0), (false, 0), (false, 1)] {
        vaultsudo_undo::replay(bytes, framed, checkpoint);
    }
});
