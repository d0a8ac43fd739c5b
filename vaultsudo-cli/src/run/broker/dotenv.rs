//! Finds the settings in a `.env` file. Its text is never rebuilt from them, so what this does not
//! understand stays as it is.

pub struct Line<'a> {
    pub name: &'a str,
    pub value: &'a str,
    /// A key that is commented out is still a key.
    pub is_comment: bool,
}

pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    // A line means the same wherever it stands, since a session may move one that has a key.
    text.split(['\r', '\n']).filter_map(|text| line(text.trim_start_matches('\u{feff}')))
}

fn line(text: &str) -> Option<Line<'_>> {
    let is_comment = text.trim_start().starts_with('#');
    let (left, right) = text.trim_start_matches(['#', ' ', '\t']).split_once(['=', ':'])?;
    let name = match left.split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export", name] => name,
        _ => return None,
    };
    let right = right.trim_start();
    let value = match right.chars().next()? {
        '#' => return None,
        quote @ ('"' | '\'' | '`') => right[1..].split(quote).next()?,
        _ => right.split_whitespace().next()?,
    };
    // It names where the key is, and is none itself.
    let is_reference = value.starts_with('$') || value.starts_with("op://");
    (!is_reference).then_some(Line { name, value, is_comment })
}
