//! Tests on a command's flags and operands, such as `--method=delete !--input repos/*`.

use serde::Deserialize;
use vaultsudo_common::glob::Glob;

use super::reading::{Flag, Reading};
use super::statements::Statements;

/// Holds if all its tests do.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Condition(Vec<(bool, Test)>);

enum Test {
    Operand(Glob),
    Flag(Glob, Value),
}

enum Value {
    /// `--flag`
    Any,
    /// `--flag=GLOB`, in lower case. A flag with no value has the empty one.
    Like(Glob),
    /// `--flag=<read>`
    Reads,
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let test = |word: &str| {
            let test = word.trim_start_matches('!');
            let (name, value) = match test.split_once('=') {
                _ if !test.starts_with('-') => {
                    return Ok((test == word, Test::Operand(Glob::parse(test)?)));
                }
                None => (test, Value::Any),
                Some((name, "<read>")) => (name, Value::Reads),
                Some((name, value)) => (name, Value::Like(Glob::parse(value)?)),
            };
            Ok((test == word, Test::Flag(Glob::parse(name)?, value)))
        };
        text.split_whitespace().map(test).collect::<Result<_, _>>().map(Self)
    }
}

impl Condition {
    /// To `excuse` a command, a flag must surely be one, and have a fitting value each time that it
    /// is given. To count against a command, once is enough.
    pub fn holds(&self, reading: &Reading, statements: Option<&Statements>, excuse: bool) -> bool {
        let like = |glob: &Glob, text: &str| glob.matches_text(text.to_lowercase().as_bytes());
        self.0.iter().all(|(wanted, test)| match test {
            Test::Operand(glob) => *wanted == reading.operands.iter().any(|it| like(glob, it)),
            Test::Flag(name, value) => {
                let fits = |flag: &Flag| {
                    let given = flag.value.as_deref().unwrap_or_default();
                    match value {
                        Value::Any => true,
                        Value::Like(glob) => like(glob, given),
                        Value::Reads => statements.is_some_and(|it| it.only_read(given)),
                    }
                };
                let named = |flag: &&Flag| name.matches_text(flag.name.as_bytes());
                let mut flags = reading.flags.iter().filter(named).peekable();
                if excuse && *wanted {
                    flags.peek().is_some() && flags.all(|flag| flag.is_on() && fits(flag))
                } else {
                    *wanted == flags.any(fits)
                }
            }
        })
    }
}
