//! `.env` files. No two readers parse them alike, so this goes by lines, and doubt counts as potent.

/// The lines that may set a potent key. It is the whole text if other lines could change what
/// they mean: by a variable that they use, or by a quotation that runs over them.
pub fn potent_part(text: &[u8], is_potent: impl Fn(&[u8]) -> bool) -> Vec<&[u8]> {
    let lines = text.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| !line.starts_with(b"#"));
    let sets_one = |line: &&[u8]| {
        let words = halves(line).0.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
        words.filter(|word| !word.is_empty() && *word != b"export").any(&is_potent)
    };
    let potent: Vec<_> = lines.clone().filter(sets_one).collect();
    let stands_alone = potent.is_empty()
        || lines.clone().all(is_closed) && potent.iter().all(|line| !line.contains(&b'$'));
    if stands_alone { potent } else { vec![text] }
}

fn halves(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.iter().position(|&byte| byte == b'=').unwrap_or(line.len()))
}

/// Whether the line surely leaves no quotation open.
fn is_closed(line: &[u8]) -> bool {
    let (key, value) = halves(line);
    let is_quote = |byte: &u8| b"'\"`".contains(byte);
    let closes = |at: usize| value[at + 1..].contains(&value[at]) && !value.contains(&b'\\');
    !key.iter().any(is_quote) && value.iter().position(is_quote).is_none_or(closes)
}
