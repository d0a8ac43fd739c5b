//! The lists in `words/`. A line `[NAME]` begins one, and `#` a comment.

use std::collections::HashMap;
use std::sync::LazyLock;

const FILES: [&str; 4] = [
    include_str!("../words/names.txt"),
    include_str!("../words/arguments.txt"),
    include_str!("../words/agents.txt"),
    include_str!("../words/injection.txt"),
];

static LISTS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let (mut lists, mut name) = (HashMap::<_, Vec<_>>::new(), "");
    for line in FILES.iter().flat_map(|file| file.lines()).filter(|it| !it.starts_with('#')) {
        match line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(next) => name = next,
            None => lists.entry(name).or_default().extend(line.split_whitespace()),
        }
    }
    lists.values_mut().for_each(|list| list.sort_unstable());
    lists
});

/// In alphabetical order.
pub fn list(name: &str) -> &'static [&'static str] {
    &LISTS[name]
}

pub fn has(name: &str, word: &str) -> bool {
    list(name).binary_search(&word).is_ok()
}

/// In lower case: `getHTTPStatus_v2` gives `get`, `http`, `status` and `v2`.
pub fn split(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|c: char| !c.is_alphanumeric()) {
        let letters: Vec<_> = part.chars().collect();
        let mut word = String::new();
        for (at, letter) in letters.iter().enumerate() {
            // The `s` of `URLs` begins no word.
            let goes_on = letters.get(at + 1).is_some_and(|it| it.is_lowercase() && *it != 's');
            if at > 0 && letter.is_uppercase() && (goes_on || !letters[at - 1].is_uppercase()) {
                words.push(std::mem::take(&mut word));
            }
            word.extend(letter.to_lowercase());
        }
        words.extend((!word.is_empty()).then_some(word));
    }
    words
}
