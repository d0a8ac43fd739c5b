//! Codex's models call every other tool from JavaScript, which they give to the tool `exec`.

use std::collections::BTreeSet;

use vaultsudo_common::tool::Name;
use vaultsudo_tools::Json;

const RUNNER: &str = "builtin:exec";
const OBJECT: &str = "tools.";
/// The script stands in for arguments that only running it would tell.
const KEY: &str = "called_by";

/// The MCP tools that a script names, each with what a person is shown as its arguments. The walls
/// judge its local tools.
pub fn calls<'a>(name: &Name, input: &'a Json) -> impl Iterator<Item = (&'a str, Json)> + use<'a> {
    let script = input.text().filter(|_| name.as_str() == RUNNER).unwrap_or_default();
    let is_end = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let names = script.split(OBJECT).skip(1).filter_map(|rest| rest.split(is_end).next());
    let names: BTreeSet<_> = names.filter(|name| name.starts_with("mcp__")).collect();
    names.into_iter().map(move |name| (name, Json::Object([(KEY.into(), input.clone())].into())))
}
