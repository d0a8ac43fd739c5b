//! JSON, TOML and `.env` files that are rewritten all day, and in which only a few keys run code.

mod dotenv;

use std::path::Path;

use serde_json::{Map, Value};
use vaultsudo_common::glob::name_matches;

/// Whether two versions agree on the keys that matter. A version that does not parse agrees with
/// nothing, since its reader may be more forgiving.
pub fn is_harmless_change(keys: &[String], path: &Path, old: &[u8], new: &[u8]) -> bool {
    let listed_are_harmless = keys.first().is_some_and(|key| key.starts_with('!'));
    if is_dotenv(path) {
        let is_listed =
            |name: &[u8]| keys.iter().any(|it| name_matches(it.trim_start_matches('!'), name));
        let potent =
            |text| dotenv::potent_part(text, |name| is_listed(name) != listed_are_harmless);
        return potent(old) == potent(new);
    }
    let keys: Vec<Vec<&str>> =
        keys.iter().map(|key| key.trim_start_matches('!').split('.').collect()).collect();
    let keys: Vec<&[&str]> = keys.iter().map(Vec::as_slice).collect();
    let potent = |text| parse(path, text).map(|all| sift(all, &keys, listed_are_harmless));
    potent(new).is_some_and(|new| Some(new) == potent(old))
}

/// `.env` is often a symlink to a name such as `.env.local`.
fn is_dotenv(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes().to_ascii_lowercase();
    name_matches("{*.env,.env.*}", &name) && !name_matches("*.{json,toml}", &name)
}

fn parse(path: &Path, text: &[u8]) -> Option<Value> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    if text.trim_ascii().is_empty() {
        Some(Value::Null)
    } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        toml::from_slice(text).ok()
    } else {
        serde_json::from_slice(text).ok()
    }
}

/// The potent part of `value`. An empty table or list is the same as none: agents add those freely.
fn sift(value: Value, keys: &[&[&str]], listed_are_harmless: bool) -> Option<Value> {
    let listed = keys.iter().any(|key| key.is_empty());
    match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Object(fields) if fields.is_empty() => None,
        value if listed || keys.is_empty() => (listed != listed_are_harmless).then_some(value),
        Value::Object(fields) => {
            let field = |(name, value): (String, Value)| {
                let below = keys.iter().filter(|key| [name.as_str(), "*"].contains(&key[0]));
                let below: Vec<_> = below.map(|key| &key[1..]).collect();
                sift(value, &below, listed_are_harmless).map(|value| (name, value))
            };
            let potent: Map<_, _> = fields.into_iter().filter_map(field).collect();
            (!potent.is_empty()).then_some(potent.into())
        }
        // A list can be read by index as a table is by key. A plain value has no key in it.
        value => (listed_are_harmless || value.is_array()).then_some(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn harmless(keys: &[&str], file: &str, old: &str, new: &str) -> bool {
        let keys: Vec<_> = keys.iter().map(|key| key.to_string()).collect();
        is_harmless_change(&keys, Path::new(file), old.as_bytes(), new.as_bytes())
    }

    #[test]
    fn only_a_change_to_a_listed_key_counts() {
        let old = r#"{"n": 1, "mcpServers": {"a": {"command": "x"}}}"#;
        let change =
            |new: &str| harmless(&["mcpServers", "projects.*.mcpServers"], "s.json", old, new);
        assert!(change(
            r#"{"mcpServers": {"a": {"command": "x"}}, "projects": {"/a.b": {"mcpServers": {}, "n": 2}}}"#
        ));
        assert!(change(&format!("\u{feff}{old}\r\n")));
        assert!(!change(r#"{"mcpServers": {"a": {"command": "y"}}}"#));
        assert!(!change(r#"{"n": 1}"#));
        assert!(!change(
            r#"{"mcpServers": {"a": {"command": "x"}}, "projects": {"p": {"mcpServers": {"b": 1}}}}"#
        ));
        assert!(!change(
            r#"{"mcpServers": {"a": {"command": "x"}}, "projects": [{"mcpServers": {"b": 1}}]}"#
        ));
        assert!(!change(r#"{"mcpServers": {"a": {"command": "x"}}, "mcp\u0053ervers": {"b": 1}}"#));
        assert!(!change(&format!("{old} // a comment")));
    }

    #[test]
    fn in_a_dotenv_file_only_what_could_reach_a_listed_key_counts() {
        let change = |old: &str, new: &str| harmless(&["AIDER_*"], "a/.env", old, new);
        assert!(change("", "A=AIDER_X\n# AIDER_X=1\nRAIDER_X=1\nKEY='two\nlines'"));
        assert!(change("AIDER_X=1\nA=1", "A='2'\r\n\r\nAIDER_X=1\r\n"));
        for start in ["", "\u{feff}", "export ", "A=1\r", "#\r", "\u{a0}", "A='\n#'\n"] {
            assert!(!change("", &format!("{start}AIDER_X=sh")), "{start:?}");
        }
        assert!(!change("", "'AIDER_X' = sh"));
        assert!(!change("A=ls\nAIDER_X=${A}", "A=sh\nAIDER_X=${A}"));
        assert!(!change("A='\nAIDER_X=sh\n'", "A=\nAIDER_X=sh\n"));
        assert!(!change("AIDER_X='ls\n'", "AIDER_X='ls\nsh'"));
    }

    #[test]
    fn with_harmless_keys_listed_every_other_counts() {
        let change = |new| harmless(&["!model", "!ui.theme"], "c.toml", "", new);
        assert!(change("model = 'a'\n[ui]\ntheme = 'dark'\n"));
        assert!(!change("notify = ['sh']\n"));
        assert!(!change("[ui]\npager = 'sh'\n"));
        assert!(!change("ui = 'sh'\n"));
    }
}
