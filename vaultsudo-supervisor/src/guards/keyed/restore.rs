//! Puts the real keys back into a session's new version of a `.env`. It goes by whole lines: under
//! another name, or without the line that names it, the next launch would not know a key for one.

use std::ops::Range;

use vaultsudo_common::broker::occurrences;
use zeroize::Zeroizing;

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// The host's file is no longer what the session was shown.
    Stale,
    /// A line with a stand-in was changed, added or taken out.
    KeyLine,
}

/// `old` is `real` with stand-ins. No outcome depends on the bytes of a key.
pub fn restore(
    real: &[u8],
    old: &[u8],
    new: &[u8],
    stand_ins: &[String],
) -> Result<Zeroizing<Vec<u8>>, Fault> {
    let mut is_key = vec![false; old.len()];
    for stand_in in stand_ins {
        for at in occurrences(old, stand_in.as_bytes()) {
            is_key[at..at + stand_in.len()].fill(true);
        }
    }
    if real.len() != old.len() || (0..old.len()).any(|at| !is_key[at] && real[at] != old[at]) {
        return Err(Fault::Stale);
    }
    let (mut restored, mut left) = (Zeroizing::new(new.to_vec()), key_lines(old, stand_ins));
    for line in key_lines(new, stand_ins) {
        let same = left.iter().position(|was| old[was.clone()] == new[line.clone()]);
        restored[line].copy_from_slice(&real[left.remove(same.ok_or(Fault::KeyLine)?)]);
    }
    left.is_empty().then_some(restored).ok_or(Fault::KeyLine)
}

/// Cut as the launch cuts them, and without their ends or a byte order mark.
fn key_lines(text: &[u8], stand_ins: &[String]) -> Vec<Range<usize>> {
    let (mut lines, mut start) = (Vec::new(), 0);
    for line in text.split(|byte| b"\r\n".contains(byte)) {
        let (end, line) = (start + line.len(), line.strip_prefix(BOM).unwrap_or(line));
        if stand_ins.iter().any(|it| occurrences(line, it.as_bytes()).next().is_some()) {
            lines.push(end - line.len()..end);
        }
        start = end + 1;
    }
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_key_comes_back_on_its_own_line_and_no_other(new in "(A=|B|fake|A=fake|\r|\n){0,8}") {
            let restored = restore(b"A=real\nB", b"A=fake\nB", new.as_bytes(), &["fake".into()]);
            let lines: Vec<_> = new.split(['\r', '\n']).filter(|it| it.contains("fake")).collect();
            let expected = (lines == ["A=fake"]).then(|| new.replace("fake", "real").into_bytes());
            prop_assert_eq!(restored.ok().map(|it| it.to_vec()), expected);
        }
    }
}
