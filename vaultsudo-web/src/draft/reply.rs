//! A model's reply is as hostile as an agent's text. Only a few plain rules are taken from it.
//!
//! They are checked alone, since a fault goes back to the model and must tell it nothing of the
//! user's own files.

use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::text::printable;
use vaultsudo_policy::{Profile, Source, load, read_lower};

const BYTES: usize = 8 << 10;
const RULES: usize = 8;
const QUOTED: usize = 300;

/// The reply's rules as TOML, or what is wrong with them in words that are safe to print.
pub fn rules(reply: &str) -> Result<String, String> {
    let reply = reply.replace("\r\n", "\n").replace('\t', " ");
    // Some local models think aloud first.
    let reply = reply.rsplit("</think>").next().unwrap_or_default();
    let lines = reply.split('\n').map(str::trim_end);
    let is_fence = |line: &&str| line.trim_start().starts_with("```");
    // From the first table on. A key above it would join the file's last rule.
    let lines = lines.skip_while(|line| line.trim_start() != "[[rule]]");
    let mut is_inside = true;
    let lines = lines.filter(|line| {
        is_inside ^= is_fence(line);
        is_inside && !is_fence(line)
    });
    let lines = Vec::from_iter(lines);
    let text = lines.join("\n").trim().to_owned();
    if text.is_empty() {
        return Err(format!("it has no `[[rule]]`, and says \"{}\"", excerpt(reply)));
    } else if text.len() > BYTES {
        return Err(format!("it is over {BYTES} bytes"));
    } else if lines.iter().any(|line| printable(line) != *line) {
        return Err("it has a control character, or one that is invisible".into());
    }
    let source = Source { name: "draft".into(), bytes: text.clone().into() };
    let rules = read_lower(Layer::User, &[source]).map_err(|error| error.to_string())?;
    if rules.len() > RULES {
        return Err(format!("it has over {RULES} rules"));
    }
    let mut built_in = load(&[]).map_err(|error| error.to_string())?;
    built_in.extend(Profile::all().flat_map(|profile| profile.rules));
    rules.iter().find_map(|rule| fault(rule, &built_in)).map_or(Ok(text), Err)
}

/// What the grammar leaves out, a person writes by hand.
fn fault(rule: &Rule, built_in: &[Rule]) -> Option<String> {
    let Rule { model, mcp, cache, private, tools, .. } = rule;
    if rule.sentinel.is_some() || !tools.scope.is_empty() {
        Some("a draft may hold only `[[rule]]` tables".into())
    } else if built_in.iter().any(|it| it.name == rule.name) {
        Some(format!("`{}` is a built-in rule's name, and would replace it", rule.name))
    } else if rule.quiet
        || tools.category.is_some()
        || [model, mcp, cache, private].iter().any(|list| !list.is_empty())
    {
        Some("a draft may not use `quiet`, `category`, `model`, `mcp`, `cache` or `private`".into())
    } else {
        None
    }
}

/// The beginning of a text, on one line that is safe to print.
pub fn excerpt(text: &str) -> String {
    let text = text.trim();
    printable(&text[..text.floor_char_boundary(QUOTED)])
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str = "[[rule]]\nname = 'a'\nverdict = 'never'\nwrite = ['/a']";

    #[test]
    fn rules_are_found_however_they_are_wrapped() {
        for reply in [
            format!("{RULE}\n"),
            format!("version = 1\nexcept = ['/']\n\n{RULE}").replace('\n', "\r\n"),
            format!("Here it is:\n```toml\n{RULE}\n```\nIt is = safe."),
            format!("<think>\n[[rule]]\nperhaps\n</think>\n{RULE}"),
        ] {
            assert_eq!(rules(&reply).as_deref(), Ok(RULE), "{reply}");
        }
        let other = RULE.replace("'a'", "'b'");
        let two = format!("```toml\n{RULE}\n```\nAnd:\n```toml\n{other}\n```");
        assert_eq!(rules(&two), Ok(format!("{RULE}\n{other}")));
    }

    #[test]
    fn all_but_plain_rules_is_refused() {
        let many = (0..9).map(|at| RULE.replace("'a'", &format!("'a{at}'")) + "\n").collect();
        for (reply, fault) in [
            ("I cannot.\x1b[2J".into(), "says \"I cannot.\\u{1b}[2J\""),
            (RULE.replace("never", "deny"), "draft:3: unknown verdict"),
            (format!("{RULE} # \u{202e}"), "invisible"),
            (format!("{RULE}\n#{}", "x".repeat(BYTES)), "over 8192 bytes"),
            (many, "over 8 rules"),
            (format!("{RULE}\n[sentinel]\ndenial = 0"), "only `[[rule]]`"),
            (format!("{RULE}\n[[scope]]\nname = 's'\ntools = ['builtin:*']"), "only `[[rule]]`"),
            (RULE.replace("'a'", "'private-keys'"), "built-in rule's name"),
            (format!("{RULE}\nquiet = true"), "may not use"),
        ] {
            let found = rules(&reply).unwrap_err();
            assert!(found.contains(fault), "{found}");
        }
    }

    #[test]
    fn the_grammars_own_examples_pass() {
        assert_eq!(rules(crate::draft::GRAMMAR).unwrap().matches("[[rule]]").count(), 7);
    }
}
