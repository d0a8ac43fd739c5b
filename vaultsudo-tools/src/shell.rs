//! Finds the commands in a script, for the rules on commands. It is no shell: whatever it does not
//! understand makes a script more than a read.

use std::mem::take;

use crate::words::{has, list};

/// How deep `sh -c` is followed.
const DEPTH: usize = 4;
/// How much is read in all. Wrappers and nested scripts have some text read many times.
const BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Script {
    /// None is empty.
    pub commands: Vec<Vec<String>>,
    /// It expands, redirects or wraps something.
    pub is_odd: bool,
    spent: usize,
}

impl Script {
    /// `more` are further words of its last command.
    pub fn read(&mut self, text: &str, more: &[String], depth: usize) {
        if !self.affords(text.len()) {
            return;
        }
        let whole = text.len();
        let text = without_documents(text);
        self.is_odd |= text.len() < whole;
        let (mut argv, mut word, mut quote) = (Vec::new(), None::<String>, None);
        let (mut letters, mut is_far) = (text.chars(), false);
        while let Some(letter) = letters.next() {
            match (quote, letter) {
                (Some(open), _) if letter == open => quote = None,
                (None, '\'' | '"') => (quote, word) = (Some(letter), word.or(Some(String::new()))),
                (None | Some('"'), '\\') => {
                    word.get_or_insert_default().extend(letters.next().filter(|it| *it != '\n'));
                }
                (None, ' ' | '\t' | '\r' | '<' | '>') => {
                    self.is_odd |= "<>".contains(letter);
                    argv.extend(word.take());
                }
                (None, ';' | '&' | '|' | '\n' | '(' | ')' | '`') => {
                    self.is_odd |= "()`".contains(letter);
                    argv.extend(word.take());
                    self.add(take(&mut argv), depth);
                }
                _ => {
                    let word = word.get_or_insert_default();
                    // A wildcard could stand for a hidden file, and a comment hide a quote.
                    is_far = word.starts_with(['/', '~', '.'])
                        || word.ends_with("/.")
                        || is_far && !word.is_empty();
                    let is_wild = is_far && "*?[".contains(letter);
                    self.is_odd |= quote != Some('\'') && "$`".contains(letter)
                        || quote.is_none() && ("{#".contains(letter) || is_wild);
                    word.push(letter);
                }
            }
        }
        self.is_odd |= quote.is_some();
        self.add([argv, Vec::from_iter(word), more.into()].concat(), depth);
    }

    pub fn add(&mut self, argv: Vec<String>, depth: usize) {
        let Some(first) = argv.first() else { return };
        if !self.affords(argv.iter().map(|word| word.len() + 1).sum()) {
            return;
        }
        let program = first.rsplit('/').next().unwrap_or_default();
        if has("wrappers", program) || first.contains('=') {
            self.is_odd = true;
            // Each wrapper has options of its own, so any of the next words may be the program.
            let starts = (1..argv.len().min(8)).filter(|&at| !argv[at].starts_with('-'));
            for start in starts {
                self.nested(&argv[start..], depth);
                self.commands.push(argv[start..].into());
            }
        }
        self.nested(&argv, depth);
        self.commands.push(argv);
    }

    /// Whether a part of it was left unread.
    pub fn is_cut(&self) -> bool {
        self.spent > BYTES
    }

    fn affords(&mut self, bytes: usize) -> bool {
        self.spent += bytes;
        !self.is_cut()
    }

    fn nested(&mut self, argv: &[String], depth: usize) {
        if has("shells", argv[0].rsplit('/').next().unwrap_or_default()) && depth < DEPTH {
            let scripts = argv[1..].iter().filter(|word| word.contains(' '));
            scripts.for_each(|script| self.read(script, &[], depth + 1));
        }
    }
}

/// Leaves out the text of each here-document that no shell is given, since it holds no command.
fn without_documents(script: &str) -> String {
    let (mut kept, mut end) = (String::new(), None);
    for line in script.split_inclusive('\n') {
        if let Some(word) = end {
            end = (line.trim() != word).then_some(word);
            continue;
        }
        kept += line;
        let words = |text| str::split(text, |c: char| !c.is_alphanumeric() && c != '_');
        let rest = line.split_once("<<").map(|it| it.1).filter(|rest| !rest.starts_with('<'));
        let word = rest.and_then(|rest| words(rest).find(|word| !word.is_empty()));
        end = word.filter(|_| !words(line).any(|word| has("shells", word)));
    }
    kept
}

pub fn only_reads(argv: &[String]) -> bool {
    let with_verb = argv.get(1).map(|verb| format!("{}:{verb}", argv[0]));
    // A long option may be abbreviated.
    let writes = |word: &String| {
        let name = word.split('=').next().unwrap_or_default();
        let is = |it: &&str| {
            *it == name || name.len() > 3 && name.starts_with("--") && it.starts_with(name)
        };
        list("writing-options").iter().any(is)
    };
    let is_listed = has("reading-programs", &argv[0])
        || with_verb.is_some_and(|it| has("reading-programs", &it));
    is_listed && !argv[0].contains(':') && !argv.iter().any(writes)
}
