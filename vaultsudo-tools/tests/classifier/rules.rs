use serde_json::json;
use vaultsudo_common::rule::Layer;
use vaultsudo_common::tool::Name;
use vaultsudo_policy::{Fence, Policy, load, loosens, read_lower};

use crate::{expect, places, policy, source};

const ASK: &str = "Ask tool-change";

#[test]
fn an_allow_rule_takes_only_its_own_spelling_and_no_flagged_call() {
    expect(
        &policy(&["name = 'r', verdict = 'allow', tool = ['mcp:hub/add_*']"]),
        &[
            ("mcp__hub__add_star", json!({}), "Allow r"),
            ("mcp__hub__AddStar", json!({}), ASK),
            ("mcp__lab__add_star", json!({}), ASK),
            ("mcp__hub__add_star", json!({"path": "../a"}), "Ask flagged-arguments"),
            ("mcp__hub__add_star", json!({"path": "~/.ssh/a"}), "Never private-keys"),
        ],
    );
}

#[test]
fn arguments_must_all_fit_to_allow_and_one_is_enough_to_restrict() {
    let policy = policy(&[
        "name = 'own', verdict = 'allow', tool = ['send'], arguments = { to = ['*@example.com'] }",
        "name = 'prod', verdict = 'never', tool = ['deploy'], arguments = { 'target.env' = ['prod*'] }",
    ]);
    expect(
        &policy,
        &[
            ("send", json!({"to": ["a@example.com", "b@example.com"]}), "Allow own"),
            ("send", json!({"to": ["a@example.com", "eve@example.org"]}), ASK),
            ("send", json!({"to": "a@example.com", "To": "eve@example.org"}), ASK),
            ("send", json!({"to": ["a@example.com", {"address": "eve@example.org"}]}), ASK),
            ("send", json!({"to": "a@example.com, b@example.com"}), "Allow own"),
            ("send", json!({"to": "eve@example.org, a@example.com"}), ASK),
            ("send", json!({"to": "<eve@example.org>\na@example.com"}), ASK),
            ("send", json!({}), ASK),
            ("deploy", json!({"target": [{"env": "test"}, {"Env": " PROD"}]}), "Never prod"),
            ("deploy", json!({"target": {"env": "test"}}), ASK),
            ("deploy", json!({"a": vec![0; 600], "target": {"env": "prod"}}), "Never prod"),
        ],
    );
}

#[test]
fn a_rule_sets_the_risk_from_which_to_ask() {
    let policy = policy(&[
        "name = 'notes', tool = ['mcp:notes/*'], ask_from = 'high'",
        "name = 'mail', tool = ['category:communication'], ask_from = 'low'",
    ]);
    expect(
        &policy,
        &[
            ("mcp__notes__add_page", json!({}), "Allow notes"),
            ("mcp__notes__delete_page", json!({}), "Ask notes"),
            ("mcp__notes__send_email", json!({}), "Ask mail"),
            ("read_email", json!({}), "Ask mail"),
        ],
    );
}

#[test]
fn a_rule_sets_a_category_and_frees_no_tool_from_its_own() {
    let policy = policy(&[
        "name = 'sql', tool = ['warehouse', 'Bash'], category = 'database'",
        "name = 'no-shell', verdict = 'never', tool = ['category:shell']",
    ]);
    expect(
        &policy,
        &[
            ("warehouse", json!({"text": "SELECT 1"}), "Allow tool-read"),
            ("warehouse", json!({"text": "DELETE FROM a"}), ASK),
            ("warehouse", json!({"text": "DROP DATABASE a"}), "Never drop-database"),
            ("Bash", json!({"command": "ls"}), "Never no-shell"),
        ],
    );
}

#[test]
fn a_project_needs_trust_to_tune_and_none_to_restrict() {
    let text = "rule = [{ name = 'a', tool = ['a'], ask_from = 'high' }, { name = 'b', tool = ['b'], verdict = 'ask' }]
        scope = [{ name = 'c', tools = ['mcp:*'] }]";
    let rules = read_lower(Layer::Project, &source(text)).unwrap();
    assert_eq!(rules.iter().map(loosens).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_lower_layer_only_narrows_a_scope() {
    let scope = |tools: &str| source(&format!("[[scope]]\nname = 's'\ntools = [{tools}]"));
    let mut rules = load(&scope("'mcp:hub/*'")).unwrap();
    rules.extend(read_lower(Layer::Project, &scope("'mcp:*/get_*'")).unwrap());
    let fence = Fence::new(Policy::new(&rules, &places(), |_| None).unwrap().scope("s").unwrap());
    let admits = |name| fence.admits(&Name::parse(name).unwrap());
    assert_eq!(["mcp:hub/get_a", "mcp:hub/add", "mcp:lab/get_a"].map(admits), [true, false, false]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (table, keys, cause) in [
        ("rule", "ask_from = 'hgih'\ntool = ['a']", "did you mean `high`?"),
        ("rule", "write = ['/']\nask_from = 'high'\ntool = ['a']", "`write` does not go with"),
        (
            "rule",
            "verdict = 'never'\ncategory = 'file'\ntool = ['a']",
            "`verdict` does not go with",
        ),
        ("rule", "tool = ['mpc:hub/*']\nverdict = 'ask'", "did you mean `mcp`?"),
        ("rule", "tool = ['mcp__hub__a']\nverdict = 'ask'", "`mcp:SERVER/TOOL`"),
        ("rule", "arguments = { a = 'b' }\ntool = ['a']\nverdict = 'ask'", "must be a list"),
        ("scope", "tools = ['Read']", "begin it with a namespace"),
        ("scope", "tool = ['mcp:*']", "did you mean `tools`?"),
    ] {
        let error =
            load(&source(&format!("[[{table}]]\nname = 'a'\n{keys}"))).unwrap_err().to_string();
        assert!(error.starts_with("site.toml:3: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn the_manuals_examples_load() {
    let manual = include_str!("../../../docs/tools.md");
    let examples = manual.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap());
    assert!(load(&source(&examples.collect::<String>())).unwrap().len() > load(&[]).unwrap().len());
}
