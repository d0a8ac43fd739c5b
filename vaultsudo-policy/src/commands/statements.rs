//! Whether the text given to a database client plainly only reads. This is no parser: whatever is
//! in doubt counts as a change.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Statements {
    language: Language,
    /// The words that a statement may start with, or the functions that a script may call.
    reads: String,
    /// Words that may appear nowhere.
    changes: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Language {
    Sql,
    Javascript,
}

impl Statements {
    pub fn only_read(&self, text: &str) -> bool {
        let text = match self.language {
            Language::Sql => without_quoted(text),
            Language::Javascript => text.into(),
        };
        let reads = |word| listed(&self.reads, word);
        let known = match self.language {
            Language::Sql => text.split(';').filter_map(|it| words(it).next()).all(reads),
            Language::Javascript => {
                let mut callees = text.match_indices('(').map(|(at, _)| text[..at].trim_end());
                // `db.a["drop"]()`, `(db.a.drop)()` and a tagged template hide the callee's name.
                let plain = |before: &str| !before.ends_with([']', ')', '/', '.']);
                let name = |before| str::rsplit(before, |c| !in_word(c)).next().unwrap_or_default();
                !text.contains('`')
                    && callees.all(|it| plain(it) && (name(it).is_empty() || reads(name(it))))
            }
        };
        known && !words(&text).any(|word| listed(&self.changes, word))
    }
}

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '\\' | '$')
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !in_word(c)).filter(|word| !word.is_empty())
}

fn listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Leaves out strings and quoted names, unless an escape or a comment could hide where they end.
fn without_quoted(text: &str) -> String {
    if ["\\", "--", "/*", "#", "$"].iter().any(|mark| text.contains(mark)) {
        return text.into();
    }
    let mut open = None;
    let blank = |c: char| {
        let outside = open.is_none();
        if open == Some(c) {
            open = None;
        } else if outside && matches!(c, '\'' | '"' | '`') {
            open = Some(c);
        }
        if outside { c } else { ' ' }
    };
    text.chars().map(blank).collect()
}
