//! The command line of `sudo`. A flag that is not supported is refused by name.

use anyhow::{Context, Result, bail, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::elevation::variable;
use vaultsudo_policy::elevation::{TERMS, is_carried};

pub const USAGE: &str = "\
usage: sudo [-nEH] [-u USER] [--preserve-env=NAME,...] [--] [NAME=VALUE...] COMMAND...

This is VaultSudo's sudo. An administrator approves the command, and no password is read here.
";

#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    pub user: String,
    pub may_ask: bool,
    /// Each is `NAME=VALUE`.
    pub env: Vec<Bytes>,
    /// Not empty.
    pub argv: Vec<Bytes>,
}

/// `None` asks for [`USAGE`]. `own` is the caller's environment.
pub fn parse(arguments: Vec<Bytes>, own: &[Bytes]) -> Result<Option<Line>> {
    let mut line = Line { user: "root".into(), may_ask: true, env: Vec::new(), argv: Vec::new() };
    let (mut keeps_listed, mut kept) = (false, Vec::new());
    let mut words = arguments.into_iter().peekable();
    let is_flag = |word: &Bytes| word.0.len() > 1 && word.0[0] == b'-';
    let mut in_flags = true;
    while let Some(word) = words.next_if(|it| in_flags && is_flag(it) || variable(it).is_some()) {
        if !is_flag(&word) {
            line.env.push(word);
            continue;
        }
        for (flag, value) in flags(&word.to_string()) {
            match (flag.as_str(), value) {
                ("--", None) => in_flags = false,
                ("-n" | "--non-interactive", None) => line.may_ask = false,
                ("-E" | "--preserve-env", None) => keeps_listed = true,
                ("--preserve-env", Some(names)) => kept.extend(names.split(',').map(String::from)),
                // HOME is always that of the user it runs as.
                ("-H" | "--set-home", None) => {}
                ("-u" | "--user", value) => {
                    let next = || words.next().map(|word| word.to_string());
                    line.user =
                        value.or_else(next).with_context(|| format!("{flag} needs a user"))?;
                }
                ("-h" | "--help" | "-V" | "--version", None) => return Ok(None),
                _ => bail!("the flag {flag} is not supported in a session.\n{}", USAGE.trim_end()),
            }
        }
    }
    line.argv = words.collect();
    ensure!(!line.argv.is_empty(), "there is no command to run.\n{}", USAGE.trim_end());
    let goes_along = |entry: &&Bytes| {
        let is_kept =
            |name| keeps_listed && TERMS.sudo.kept.has(name) || kept.iter().any(|it| it == name);
        is_carried(entry, None) || variable(entry).is_some_and(|(name, _)| is_kept(name))
    };
    line.env.splice(..0, own.iter().filter(goes_along).cloned());
    Ok(Some(line))
}

/// The flags in `--user=sam` or `-nusam`, each with any value that is attached.
fn flags(word: &str) -> Vec<(String, Option<String>)> {
    if word.starts_with("--") {
        let (flag, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b.into())));
        return vec![(flag.into(), value)];
    }
    let (letters, value) = word.split_at(word.find('u').map_or(word.len(), |at| at + 1));
    let value = |letter| (letter == 'u' && !value.is_empty()).then(|| value.into());
    letters.chars().skip(1).map(|letter| (format!("-{letter}"), value(letter))).collect()
}
