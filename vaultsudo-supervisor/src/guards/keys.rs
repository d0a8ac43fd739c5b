//! JSON and TOML files that are rewritten all day, and in which only a few keys run code.

use std::path::Path;

use serde_json::{Map, Value};

/// Whether two versions agree on the keys that matter. A version that does not parse agrees with
/// nothing, since its reader may be more forgiving.
pub fn is_harmless_change(keys: &[String], path: &Path, old: &[u8], new: &[u8]) -> bool {
    let listed_are_harmless = keys.first().is_some_and(|key| key.starts_with('!'));
    let keys: Vec<Vec<&str>> =
        keys.iter().map(|key| key.trim_start_matches('!').split('.').collect()).collect();
    let keys: Vec<&[&str]> = keys.iter().map(Vec::as_slice).collect();
    let potent = |text| parse(path, text).map(|all| sift(all, &keys, listed_are_harmless));
    potent(new).is_some_and(|new| Some(new) == potent(old))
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
    fn with_harmless_keys_listed_every_other_counts() {
        let change = |new| harmless(&["!model", "!ui.theme"], "c.toml", "", new);
        assert!(change("model = 'a'\n[ui]\ntheme = 'dark'\n"));
        assert!(!change("notify = ['sh']\n"));
        assert!(!change("[ui]\npager = 'sh'\n"));
        assert!(!change("ui = 'sh'\n"));
    }
}
