//! The rule file of an `--always` grant. The file is the grant: nothing else remembers it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vaultsudo_common::grant::{Grant, Scope, Term};
use vaultsudo_common::request::Approver;
use vaultsudo_common::text::toml_string;
use vaultsudo_common::{Bytes, Digest, Verdict};

use crate::sources::Text;

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    version: u32,
    rule: [Rule; 1],
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    verdict: Verdict,
    covers: Scope,
    overrides: String,
    rule_hash: Option<Digest>,
    user: u32,
    workspace: Bytes,
    approved_by: Approver,
    approved_at: String,
}

pub fn render(grant: &Grant, workspace: &Bytes) -> String {
    let Grant { id, uid, rule, rule_hash, scope, by, made, .. } = grant;
    let bound = rule_hash.map_or_else(String::new, |hash| {
        format!("# It holds only while that rule says what it said then.\nrule_hash = \"{hash}\"\n")
    });
    let covers = scope.describe(Path::new("/"));
    let [scope, rule, workspace, by, made] =
        [toml(scope), toml(rule), toml(workspace), toml(by), toml(made)];
    format!(
        "# Written by `vaultsudo approve {id} --always`: an agent may {covers}.\n\
         # To end it, run `vaultsudo revoke {id}` or delete this file.\n\
         version = {VERSION}\n\
         \n\
         [[rule]]\n\
         verdict = \"allow\"\n\
         # Taken literally: `*` and `~` mean themselves.\n\
         covers = {scope}\n\
         # It answers only what this rule would ask, and never a `never`.\n\
         overrides = {rule}\n\
         {bound}\
         # It holds only in this user's sessions in this workspace.\n\
         user = {uid}\n\
         workspace = {workspace}\n\
         approved_by = {by}\n\
         approved_at = {made}\n"
    )
}

pub fn parse(file: &Text) -> Result<Grant> {
    let RuleFile { version, rule: [rule] } = toml::from_slice(&file.content.0)?;
    ensure!(version == VERSION, "version {version} is unknown");
    ensure!(rule.verdict == Verdict::Allow, "a grant can only allow");
    if let Scope::WriteIn(folder) | Scope::DeleteIn(folder) = &rule.covers {
        // Every path starts with the empty one.
        ensure!(folder.as_path().is_absolute(), "the folder must be absolute");
    }
    let id = Path::new(&file.name).file_stem().and_then(|stem| stem.to_str());
    let id = id.filter(|id| id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
    Ok(Grant {
        id: id.context("its name may have only letters, digits and hyphens")?.into(),
        uid: rule.user,
        rule: rule.overrides,
        rule_hash: rule.rule_hash,
        scope: rule.covers,
        term: Term::Always { workspace: rule.workspace },
        by: rule.approved_by,
        made: rule.approved_at,
    })
}

fn toml(value: &impl Serialize) -> String {
    inline(&serde_json::to_value(value).expect("a grant is plain data"))
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => toml_string(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{key} = {}", inline(value)));
            format!("{{ {} }}", fields.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {

    use vaultsudo_common::action::Rider;
    use vaultsudo_common::request::{Channel, Proof};

    use super::*;

    fn grant(text: &Bytes, scope: Scope) -> Grant {
        Grant {
            id: "7k2f9x".into(),
            uid: 1000,
            rule: String::from_utf8_lossy(&text.0).into(),
            rule_hash: matches!(scope, Scope::Run { .. }).then(|| Digest::of(&text.0)),
            scope,
            term: Term::Always { workspace: text.clone() },
            by: Approver { uid: 0, via: Channel::Socket, proof: Proof::PeerCredentials },
            made: "2026-01-01T00:00:00Z".into(),
        }
    }

    fn parsed(text: &str) -> Result<Grant> {
        parse(&Text { name: "/granted/7k2f9x.toml".into(), content: text.into() })
    }

    #[test]
    fn the_agents_text_comes_back_as_it_was_and_prints_safely() {
        let tricks = ["\"\n[[rule]]\n", "'''\\", "**/{a,b}", "\u{202e}\u{9b}\u{e0041}é"];
        let bytes = (0..=255).map(|byte| vec![byte]);
        for text in bytes.chain(tricks.map(Vec::from)) {
            let text = Bytes([b"/", &text[..]].concat());
            let (program, arguments, folder) = (text.clone(), vec![text.clone()], text.clone());
            let rider = Some(Rider::Configuration(Digest::of(&text.0)));
            for scope in
                [Scope::WriteIn(text.clone()), Scope::Run { program, arguments, folder, rider }]
            {
                let grant = grant(&text, scope);
                let file = render(&grant, &text);
                assert!(
                    file.lines().all(|line| vaultsudo_common::text::printable(line) == line),
                    "{file}"
                );
                assert_eq!(parsed(&file).unwrap(), grant);
            }
        }
    }

    #[test]
    fn a_file_that_is_not_understood_grants_nothing() {
        let text = "/w".into();
        let file = render(&grant(&text, Scope::WriteIn("/lib".into())), &text);
        parsed(&file).unwrap();
        for (good, bad) in [
            ("version = 1", "version = 2"),
            ("\"allow\"", "\"never\""),
            ("user = 1000", ""),
            ("user = 1000", "user = 1000\nexcept = 1"),
            ("\"/lib\"", "\"\""),
        ] {
            assert!(parsed(&file.replace(good, bad)).is_err(), "{bad}");
        }
    }
}
