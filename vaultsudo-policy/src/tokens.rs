//! What `policy/tokens.toml` says of variables and their values.

use std::sync::LazyLock;

use serde::Deserialize;
use vaultsudo_common::Digest;
use vaultsudo_common::broker::{Binding, Value};

/// The least that follows the prefix of a real token.
const AFTER_PREFIX: usize = 16;
/// These give a token its shape, so a stand-in has them in the same places.
const SEPARATORS: &[u8] = b"-_.:";
/// A stand-in uses the first of these that could spell its secret.
const ALPHABETS: [&[u8]; 3] = [
    b"0123456789abcdef",
    b"0123456789ABCDEF",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ",
];

static BOOK: LazyLock<Book> = LazyLock::new(|| {
    toml::from_str(include_str!("../../policy/tokens.toml")).expect("a test reads it")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Book {
    prefixes: Vec<String>,
    secret_endings: Vec<String>,
    harmless_endings: Vec<String>,
    needed: Vec<Needed>,
    token: Vec<Token>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Needed {
    profile: String,
    switch: String,
    names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    names: Vec<String>,
    to: Vec<String>,
    #[serde(default)]
    pub moved_by: Vec<String>,
    #[serde(default)]
    model: bool,
    #[serde(default)]
    query: Vec<String>,
}

impl Token {
    pub fn named(name: &str) -> Option<&'static Self> {
        BOOK.token.iter().find(|token| token.names.iter().any(|own| own == name))
    }

    /// To its vendor.
    pub fn binding(&self) -> Binding {
        Binding { to: self.to.clone(), is_model: self.model, query: Some(self.query.clone()) }
    }
}

/// The variable that makes this profile's agent need the real value of `name`.
pub fn switch_for(profile: &str, name: &str) -> Option<&'static str> {
    let fits = |it: &&Needed| it.profile == profile && it.names.iter().any(|own| own == name);
    BOOK.needed.iter().find(fits).map(|needed| needed.switch.as_str())
}

pub fn looks_secret(name: &str, value: &str) -> bool {
    let name = format!("^{}", name.to_ascii_uppercase());
    let ends = |endings: &[String]| endings.iter().any(|ending| name.ends_with(ending));
    let is_setting = ["", "0", "1", "true", "false", "yes", "no"].contains(&value);
    let is_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ends(&BOOK.secret_endings) && !ends(&BOOK.harmless_endings) && !is_setting
        || is_word && !prefix(value).is_empty() && value.contains(|it: char| it.is_ascii_digit())
        || value.contains("PRIVATE KEY-----")
}

/// Of the same length and shape. `seed` must be one that only the daemon can work out from the value.
pub fn stand_in(value: &Value, seed: Digest) -> String {
    let (prefix, rest) = value.expose().split_at(prefix(value.expose()).len());
    let spells = |letters: &&[u8]| {
        rest.bytes().all(|byte| letters.contains(&byte) || SEPARATORS.contains(&byte))
    };
    let letters = ALPHABETS.into_iter().find(spells).unwrap_or(ALPHABETS[2]);
    // Where separators are much of the value, they are much of the secret.
    let has_shape = 4 * rest.bytes().filter(|byte| SEPARATORS.contains(byte)).count() <= rest.len();
    let blocks = (0u32..).map(|count| Digest::of(&[&seed.0[..], &count.to_be_bytes()].concat()));
    let rest = rest.bytes().zip(blocks.flat_map(|block| block.0)).map(|(real, random)| {
        let is_kept = has_shape && SEPARATORS.contains(&real);
        char::from(if is_kept { real } else { letters[usize::from(random) % letters.len()] })
    });
    prefix.chars().chain(rest).collect()
}

/// The vendor's mark that it begins with, if any.
pub fn prefix(value: &str) -> &'static str {
    let fits = |it: &&str| value.strip_prefix(it).is_some_and(|rest| rest.len() >= AFTER_PREFIX);
    let prefixes = BOOK.prefixes.iter().map(String::as_str);
    prefixes.filter(fits).max_by_key(|prefix| prefix.len()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bound;

    #[test]
    fn each_shipped_binding_is_sound() {
        for token in BOOK.token.iter().filter(|token| !token.to.is_empty()) {
            assert!(Bound::parse(&token.to).is_ok(), "{:?}", token.to);
        }
    }

    #[test]
    fn a_stand_in_has_the_shape_of_its_secret_and_no_more() {
        let of = |real: &str| stand_in(&Value::parse(real.as_bytes()).unwrap(), Digest::of(b""));
        let anthropic = of("sk-ant-api03-Zx81Zx81Zx81Zx81Zx81");
        assert!(anthropic.starts_with("sk-ant-api03-") && anthropic.len() == 33);
        assert_eq!(anthropic, of("sk-ant-api03-Qq27Qq27Qq27Qq27Qq27"));
        let uuid = of("550e8400-e29b-41d4-a716-446655440000");
        assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert!(uuid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'));
        assert_eq!(of("-_.:-_.:-_.:x"), of("p@ssw0rd!$%^&"));
    }

    #[test]
    fn a_secret_is_told_by_its_name_or_its_value() {
        for name in ["PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "npm_config__authToken", "MYSQL_PWD"] {
            assert!(looks_secret(name, "hunter2"), "{name}");
        }
        for name in ["PWD", "OLDPWD", "SSH_ASKPASS", "GIT_CONFIG_KEY_0", "MAX_TOKENS", "GPG_KEY"] {
            assert!(!looks_secret(name, "hunter2"), "{name}");
        }
        assert!(looks_secret("BOT", "xoxb-1234-5678-abcdefghijklmnop"));
        assert!(!looks_secret("USE_TOKEN", "true"));
    }
}
