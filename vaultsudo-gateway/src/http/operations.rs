//! What a JSON body asks for, for the rules that go by that.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};

use graphql_parser::query::{Definition, OperationDefinition, Selection, parse_query};
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use vaultsudo_common::http::UNREADABLE;

const MAX_BYTES: u64 = 8 << 20;

/// Any other key is an error, as is a second `query`: a server might run that instead.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    query: String,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "operationName")]
    _operation: Option<IgnoredAny>,
}

pub fn of(head: &Parts, body: impl Read) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    body.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let types: Vec<_> = head.headers.get_all(CONTENT_TYPE).iter().collect();
    let is_json = matches!(types[..], [only] if only.as_bytes().starts_with(b"application/json"));
    // A server may take its arguments from the query, or from a form that hides in a JSON string.
    let is_plain = head.uri.query().is_none() && (is_json || !bytes.contains(&b'='));
    // In any spelling that a rule on that path would match.
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy().to_ascii_lowercase();
    let read = if path.split(['/', '\\', ';', '.']).any(|name| name == "graphql") {
        graphql
    } else {
        keys
    };
    let found = (is_plain && bytes.len() as u64 <= MAX_BYTES).then(|| read(&bytes)).flatten();
    Ok(found.map_or(vec![UNREADABLE.into()], Vec::from_iter))
}

fn keys(body: &[u8]) -> Option<BTreeSet<String>> {
    let fields: Map<String, Value> = serde_json::from_slice(body).ok()?;
    let set = fields.iter().filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
    Some(set.map(|(key, _)| format!("json.{}", key.to_lowercase())).collect())
}

/// Every operation in the document counts, whichever the request names.
fn graphql(body: &[u8]) -> Option<BTreeSet<String>> {
    let calls = match body.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(body).ok()?,
        _ => vec![serde_json::from_slice::<Call>(body).ok()?],
    };
    let mut found = BTreeSet::new();
    for call in &calls {
        // No name has such characters, and the parser panics on some in a block string.
        let query = call.query.replace(|c: char| !c.is_ascii(), " ");
        let document = parse_query::<&str>(&query).ok()?;
        let (mut roots, mut fragments) = (Vec::new(), HashMap::new());
        for definition in &document.definitions {
            match definition {
                Definition::Operation(OperationDefinition::Mutation(mutation)) => {
                    roots.extend(&mutation.selection_set.items);
                }
                Definition::Operation(_) => _ = found.insert("query".into()),
                Definition::Fragment(it) => {
                    fragments.insert(it.name, &it.selection_set).is_none().then_some(())?;
                }
            }
        }
        let mut spread = HashSet::new();
        while let Some(selection) = roots.pop() {
            match selection {
                Selection::Field(field) => _ = found.insert(format!("mutation.{}", field.name)),
                Selection::InlineFragment(inner) => roots.extend(&inner.selection_set.items),
                Selection::FragmentSpread(it) if spread.insert(it.fragment_name) => {
                    roots.extend(&fragments.get(it.fragment_name)?.items);
                }
                Selection::FragmentSpread(_) => {}
            }
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operations(target: &str, body: &str) -> String {
        let (head, ()) = hyper::Request::post(target).body(()).unwrap().into_parts();
        of(&head, body.as_bytes()).unwrap().join(" ")
    }

    #[test]
    fn a_mutation_cannot_hide() {
        let batch = r#"[{"query": "{a}"}, {"query": "mutation { ... on M { b: c } }"}]"#;
        assert_eq!(operations("/graphql", batch), "mutation.c query");
        let circle = r#"{"query": "mutation {...f} fragment f on M {a ...f}"}"#;
        assert_eq!(operations("/graphql", circle), "mutation.a");
        let indented = r#"{"query": "{a(b: \"\"\"\n x\n\u3000y\"\"\")}", "variables": {"c": 1}}"#;
        assert_eq!(operations("/graphql.json", indented), "query");
        for (target, body) in [
            ("/graphql", r#"{"query": "{a}", "_json": [{"query": "mutation {b}"}]}"#),
            ("/graphql", r#"{"query": "{a}", "query": "mutation {b}"}"#),
            ("/graphql", r#"{"query": "{a}", "x": "&query=mutation{b}&"}"#),
            ("/graphql?query=mutation", r#"{"query": "{a}"}"#),
            ("/GraphQL/", r#"{"query": "{a}", "query": "mutation {b}"}"#),
            ("/graphql", &format!(r#"{{"query": "{}"}}"#, "{a".repeat(100_000))),
        ] {
            assert_eq!(operations(target, body), UNREADABLE, "{target} {body:.40}");
        }
    }

    #[test]
    fn a_key_counts_unless_it_is_off() {
        assert_eq!(
            operations("/", r#"{"sha": "1", "Force": 1, "a": false}"#),
            "json.force json.sha"
        );
    }
}
