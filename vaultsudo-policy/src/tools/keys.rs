//! Reads the keys on tools, and `[[scope]]` tables.

use std::collections::BTreeMap;

use toml::de::DeTable;
use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Rule, ToolKeys};
use vaultsudo_common::tool::{Category, Risk};

use super::scopes::PREFIX;
use crate::load::{File, Value, unknown};
use crate::{Error, fixed};

/// All that a rule with `category` or `ask_from` may have.
const TUNING: [&str; 6] = ["name", "reason", "tool", "arguments", "category", "ask_from"];
const SCOPE: [&str; 3] = ["name", "reason", "tools"];

impl File<'_> {
    pub(crate) fn tool_key(
        self,
        key: &str,
        value: &Value,
        keys: &mut ToolKeys,
    ) -> Result<(), Error> {
        match key {
            "tool" => keys.tool = self.list(key, value)?,
            "category" => keys.category = Some(self.choice(key, value, Category::ALL)?),
            "ask_from" => keys.ask_from = Some(self.choice(key, value, Risk::ALL)?),
            _ => keys.arguments = self.arguments(value)?,
        }
        Ok(())
    }

    fn arguments(self, value: &Value) -> Result<BTreeMap<String, Vec<String>>, Error> {
        let wrong = || self.at(value, "write it as arguments = { \"KEY\" = [\"VALUE\"] }");
        let table = value.get_ref().as_table().ok_or_else(wrong)?.iter();
        table
            .map(|(key, it)| Ok((key.get_ref().to_string(), self.list(key.get_ref(), it)?)))
            .collect()
    }

    /// Whether the rule has `category` or `ask_from` in place of a verdict. It then counts as one
    /// that loosens, so it must name nothing else.
    pub(crate) fn tunes_tools(self, table: &DeTable, rule: &mut Rule) -> Result<bool, Error> {
        if rule.tools.category.is_none() && rule.tools.ask_from.is_none() {
            return Ok(false);
        }
        if let Some(key) = table.keys().find(|key| !TUNING.contains(&key.get_ref().as_ref())) {
            let cause = format!("`{}` does not go with `category` or `ask_from`", key.get_ref());
            return Err(self.at(key, cause + "; give it a rule of its own"));
        }
        rule.verdict = Verdict::Allow;
        Ok(true)
    }

    /// A scope travels as a rule, and so has an origin and a layer.
    pub(crate) fn scope(self, header: &Value) -> Result<Rule, Error> {
        let wrong = || self.at(header, "start each scope with `[[scope]]`, in double brackets");
        let (mut name, mut rule) = ("", fixed::rule("", Verdict::Never, ""));
        for (key, value) in header.get_ref().as_table().ok_or_else(wrong)? {
            match key.get_ref().as_ref() {
                "name" => name = self.string("name", value)?,
                "reason" => rule.reason = self.string("reason", value)?.into(),
                "tools" => {
                    rule.tools.scope = self.list("tools", value)?;
                    for (at, text) in rule.tools.scope.iter().enumerate() {
                        let entry = value.get_ref().get(at).unwrap_or(value);
                        let fault =
                            |cause| self.at(entry, format!("`tools` entry \"{text}\": {cause}"));
                        super::scopes::parse(text).map_err(fault)?;
                    }
                }
                other => return Err(self.at(key, unknown("key", other, &SCOPE))),
            }
        }
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_word || !(1..=64).contains(&name.len()) {
            Err(self.at(header, "a scope needs a `name` of up to 64 letters, digits and hyphens"))
        } else if rule.tools.scope.is_empty() {
            Err(self.at(header, "this scope has no `tools`; list at least one"))
        } else {
            Ok(Rule { name: format!("{PREFIX}{name}"), ..rule })
        }
    }
}
