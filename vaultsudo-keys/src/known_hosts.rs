//! OpenSSH's `known_hosts`: which keys a name has, and which names a key.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use vaultsudo_common::keys::SSH_PORT;

/// A name in lower case, and a port.
pub type Host = (String, u16);

#[derive(Default)]
pub struct KnownHosts {
    entries: Vec<Entry>,
    revoked: Vec<Vec<u8>>,
}

struct Entry {
    names: Names,
    key: Vec<u8>,
}

enum Names {
    Patterns(Vec<String>),
    Hashed { salt: Box<hmac::Key>, hash: Vec<u8> },
}

impl KnownHosts {
    /// Adds one file. Like `ssh`, it passes over a line that it cannot read.
    pub fn add(&mut self, text: &str) {
        for line in text.trim_start_matches('\u{feff}').lines() {
            let words: Vec<_> = line.split_whitespace().take(4).collect();
            match words[..] {
                ["@revoked", _, _, key] => self.revoked.extend(BASE64_STANDARD.decode(key)),
                [names, _, key, ..] if !names.starts_with(['#', '@']) => {
                    let entry = Names::parse(names).zip(BASE64_STANDARD.decode(key).ok());
                    self.entries.extend(entry.map(|(names, key)| Entry { names, key }));
                }
                _ => {}
            }
        }
    }

    pub fn keys_of(&self, host: &Host) -> Vec<&[u8]> {
        let name = spelling(host);
        let keys = self.entries.iter().filter(|entry| entry.names.include(&name));
        keys.map(|entry| &entry.key[..]).filter(|key| !self.is_revoked(key)).collect()
    }

    /// Those of `guesses` that have this key, and then the names that are written out beside it.
    /// A hashed name can only be guessed.
    pub fn hosts_with(&self, key: &[u8], guesses: &[Host]) -> Vec<Host> {
        let entries = self.entries.iter().filter(|it| it.key == key && !self.is_revoked(key));
        let entries: Vec<_> = entries.map(|entry| &entry.names).collect();
        let written = entries.iter().flat_map(|names| match names {
            Names::Patterns(patterns) => &patterns[..],
            Names::Hashed { .. } => &[],
        });
        let hosts = guesses.iter().cloned().chain(written.filter_map(|name| literal(name)));
        hosts.filter(|host| entries.iter().any(|names| names.include(&spelling(host)))).collect()
    }

    fn is_revoked(&self, key: &[u8]) -> bool {
        self.revoked.iter().any(|revoked| revoked == key)
    }
}

impl Names {
    fn parse(word: &str) -> Option<Self> {
        let Some(hashed) = word.strip_prefix("|1|") else {
            return Some(Self::Patterns(word.split(',').map(str::to_ascii_lowercase).collect()));
        };
        let (salt, hash) = hashed.split_once('|')?;
        let salt = BASE64_STANDARD.decode(salt).ok()?;
        let salt = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt).into();
        Some(Self::Hashed { salt, hash: BASE64_STANDARD.decode(hash).ok()? })
    }

    fn include(&self, name: &str) -> bool {
        match self {
            Self::Hashed { salt, hash } => hmac::verify(salt, name.as_bytes(), hash).is_ok(),
            Self::Patterns(patterns) => {
                let mut barred = patterns.iter().filter_map(|pattern| pattern.strip_prefix('!'));
                patterns.iter().any(|it| matches(it, name)) && !barred.any(|it| matches(it, name))
            }
        }
    }
}

fn spelling((name, port): &Host) -> String {
    if *port == SSH_PORT { name.clone() } else { format!("[{name}]:{port}") }
}

fn literal(pattern: &str) -> Option<Host> {
    match pattern.strip_prefix('[').and_then(|rest| rest.split_once("]:")) {
        _ if pattern.contains(['*', '?', '!']) => None,
        Some((name, port)) => Some((name.into(), port.parse().ok()?)),
        None => Some((pattern.into(), SSH_PORT)),
    }
}

/// Only `*` and `?` are special. Brackets are not, unlike in a shell.
fn matches(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.as_bytes(), name.as_bytes());
    // `retry` is where to go on from if the last `*` has to take one more byte.
    let (mut at, mut seen, mut retry) = (0, 0, None);
    while seen < name.len() {
        match (pattern.get(at), retry) {
            (Some(b'*'), _) => (at, retry) = (at + 1, Some((at, seen + 1))),
            (Some(&byte), _) if byte == b'?' || byte == name[seen] => {
                (at, seen) = (at + 1, seen + 1);
            }
            (_, Some(place)) => (at, seen) = place,
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|byte| *byte == b'*')
}
