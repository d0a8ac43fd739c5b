//! The terminal filter writes UTF-8 with no C1 control, wherever its input is split.
#![no_main]

use vaultsudo_cli::filter::Filter;

fn filtered(data: &[u8], step: usize) -> Vec<u8> {
    let (mut filter, mut out) = (Filter::default(), Vec::new());
    data.chunks(step).for_each(|chunk| filter.feed(chunk, &mut out));
    out
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let out = filtered(data, usize::MAX);
    assert!(!str::from_utf8(&out).unwrap().contains(|c| matches!(c, '\u{80}'..='\u{9f}')));
    assert_eq!(filtered(data, 1), out);
    assert_eq!(filtered(&out, usize::MAX), out);
});
