//! `list_policies`.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_policy::stack;

use super::{cut, limit, page, records};
use crate::commands::policy::{base, in_force, places};
use crate::run::workspace;

/// How many entries of each list are shown.
const MOST_ENTRIES: usize = 40;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    text: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub fn list(query: &Query) -> Result<Value> {
    records::check_leave()?;
    let (home, workspace) = workspace::here()?;
    let (_, lower) = in_force(&places(home, workspace)?, None)?;
    let mut rules: Vec<Rule> = stack(&base()?, None, &lower);
    // What people wrote comes first.
    rules.sort_by_key(|rule| (rule.layer() == Layer::BuiltIn, rule.layer()));

    let text = query.text.as_deref().unwrap_or_default().to_lowercase();
    let holds_text = |rule: &Value| rule.to_string().to_lowercase().contains(&text);
    let offset = query.offset.unwrap_or(0);
    let rules = rules.iter().filter_map(|rule| trim(json!(rule), usize::MAX)).filter(holds_text);
    let rules = rules.skip(offset).filter_map(|rule| trim(rule, MOST_ENTRIES));
    let (rules, has_more) = page(rules, limit(query.limit)?);
    Ok(json!({"next": has_more.then(|| offset + rules.len()), "rules": rules}))
}

/// Without what is unset, and with `most` entries in a list.
fn trim(value: Value, most: usize) -> Option<Value> {
    match value {
        Value::Null | Value::Bool(false) => None,
        Value::String(text) if most == usize::MAX => (!text.is_empty()).then(|| text.into()),
        Value::String(text) => Some(cut(&text).into()),
        Value::Array(items) => {
            let more = items.len().saturating_sub(most);
            let items = items.into_iter().take(most).filter_map(|item| trim(item, most));
            let note = (more > 0).then(|| format!("[and {more} more entries]").into());
            Some(items.chain(note).collect::<Vec<_>>())
                .filter(|it| !it.is_empty())
                .map(Value::Array)
        }
        Value::Object(members) => {
            let set = members.into_iter().filter_map(|(key, it)| Some((key, trim(it, most)?)));
            Some(set.collect::<serde_json::Map<_, _>>())
                .filter(|it| !it.is_empty())
                .map(Value::Object)
        }
        other => Some(other),
    }
}
