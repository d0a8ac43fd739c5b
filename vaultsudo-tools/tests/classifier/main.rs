//! From a call's JSON to its ruling, with no daemon.

mod arguments;
mod json;
mod names;
mod rules;

use serde_json::Value;
use vaultsudo_common::session::Places;
use vaultsudo_common::tool::{Call, Context, Name, Via};
use vaultsudo_policy::{Policy, Source, load};
use vaultsudo_tools::{Json, classify};

fn call(name: &str, arguments: &Value) -> Call {
    let context =
        Context { home: "/home/sam".into(), folder: "/home/sam/shop".into(), in_session: false };
    let arguments = Json::parse(arguments.to_string().as_bytes()).unwrap();
    classify(Name::parse(name).unwrap(), &arguments, Via::Check, &context).unwrap()
}

fn source(text: &str) -> [Source; 1] {
    [Source { name: "site.toml".into(), bytes: text.into() }]
}

fn places() -> Places {
    let places = r#"{"home": "/home/sam", "workspace": "/home/sam/shop", "hidden": [], "protected": [], "socket": "/s"}"#;
    serde_json::from_str(places).unwrap()
}

/// The built-in rules and these, each given as the inside of an inline table.
fn policy(tables: &[&str]) -> Policy {
    let tables: String = tables.iter().map(|table| format!("{{ {table} }},\n")).collect();
    Policy::new(&load(&source(&format!("rule = [\n{tables}]"))).unwrap(), &places(), |_| None)
        .unwrap()
}

/// "Ask tool-change".
fn ruling(policy: &Policy, name: &str, arguments: &Value) -> String {
    let mut call = call(name, arguments);
    call.setting.category = policy.category_for(&call);
    let ruling = policy.judge_tool(&call);
    format!("{:?} {}", ruling.verdict, ruling.rule.name)
}

#[track_caller]
fn expect(policy: &Policy, cases: &[(&str, Value, &str)]) {
    let wrong = |(name, arguments, expected): &(&str, Value, &str)| {
        let found = ruling(policy, name, arguments);
        (found != *expected).then(|| format!("{name} {:.200}: {found}", arguments.to_string()))
    };
    assert_eq!(cases.iter().filter_map(wrong).collect::<Vec<_>>(), [""; 0]);
}
