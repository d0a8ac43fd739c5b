use vaultsudo_policy::{MAX_BYTES, MAX_RULES};

use super::*;

pub const GOOD: &str = r#"[[rule]]
name = "production-database"
connect = ["db.prod.example.com:5432"]
verdict = "never"
reason = "Use the read replica."
"#;

fn error(text: impl AsRef<[u8]>) -> String {
    load(&[source(text)]).unwrap_err().to_string()
}

#[track_caller]
fn fails(text: &str, line: usize, cause: &str) {
    let error = error(text);
    assert!(error.starts_with(&format!("site.toml:{line}: ")), "{text}: {error}");
    assert!(error.contains(cause), "{text}: {error}");
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let unplaced = |text: &str| {
        let mut rules = load(&[source(text)]).unwrap();
        rules.iter_mut().for_each(|rule| rule.origin = None);
        rules
    };
    let expected = unplaced(GOOD);
    assert_eq!(expected.last().unwrap().reason, "Use the read replica.");
    for text in [
        format!("\u{feff}{GOOD}"),
        format!("version = 1\n{GOOD}"),
        GOOD.replace('\n', "\r\n"),
        GOOD.replace('\n', " \n\n"),
        GOOD.replace("never", "NEVER"),
        GOOD.trim_end().into(),
    ] {
        assert_eq!(unplaced(&text), expected, "{text}");
    }
    assert_eq!(load(&[source("")]), load(&[]));
}

#[test]
fn a_broken_file_names_the_line_and_the_cause() {
    for (from, to, line, cause) in [
        ("connect", "conect", 3, "unknown key `conect`; did you mean `connect`?"),
        ("connect", "zzzzzz", 3, "use one of `name`, `verdict`"),
        ("connect", "tool", 3, "unknown namespace"),
        ("never", "nevr", 4, "unknown verdict `nevr`; did you mean `never`?"),
        ("never", "deny", 4, "did you mean `never`?"),
        ("never", "\\u001b[2J", 4, "`\\u{1b}[2J`"),
        ("\"never\"", "never", 4, "not valid TOML"),
        ("\"never\"", "3", 4, "text in quotes"),
        ("verdict", "#", 1, "no `verdict`"),
        ("name", "#", 1, "no `name`"),
        ("connect", "#", 2, "no target"),
        ("reason", "name", 5, "duplicate key"),
        ("[\"db.prod.example.com:5432\"]", "\"a:1\"", 3, "must be a list"),
        ("production-database", "vaultsudo-itself", 2, "cannot be replaced"),
        ("production-database", "", 2, "cannot be empty"),
        ("[[rule]]", "[rule]", 1, "double brackets"),
        ("[[rule]]", "[[rules]]", 1, "did you mean `rule`?"),
        ("[[rule]]", "", 3, "needs a `[[rule]]` line"),
        ("[[rule]]", "version = 2\n[[rule]]", 1, "only `version = 1`"),
    ] {
        let text = GOOD.replace(from, to);
        fails(&text, line, cause);
        fails(&format!("\u{feff}{}", text.replace('\n', "\r\n")), line, cause);
    }
    assert!(error(b"\n\xff").starts_with("site.toml:2: this is not UTF-8"));
}

#[test]
fn a_bad_entry_is_found_on_its_own_line() {
    for (key, entry, cause) in [
        ("write", "", "must start with"),
        ("write", "src", "must start with"),
        ("write", "~sam/a", "must start with"),
        ("write", "/a/../b", "`..`"),
        ("write", "/a/[b", "unclosed"),
        ("write", "/a ", "space"),
        ("write", "/a\\b", "backslash"),
        ("write", "~/{workspace}", "can only start"),
        ("read", "~/*.pem", "wildcards"),
        ("read", "**/.env", "wildcards"),
        ("run", " ", "program's name"),
        ("run", "bin/x", "must start with"),
        ("connect", "example.com", "port is missing"),
        ("connect", "[::1]", "port is missing"),
        ("connect", "https://example.com", "URL"),
        ("connect", "a:65536", "a port is"),
        ("connect", "a:9-1", "a port is"),
        ("connect", "::1:80", "the host must"),
        ("connect", "[::1]1:80", "the host must"),
        ("connect", "10.0.0.*:80", "the host must"),
        ("connect", "10.0.0.256:80", "the host must"),
        ("connect", "10.0.0.0/33:80", "the host must"),
        ("connect", "unix:a.sock", "must start with"),
    ] {
        let head = "[[rule]]\nname = 'a'\nverdict = 'never'";
        fails(&format!("{head}\n{key} = [\n'/fine',\n'{entry}',\n]"), 6, cause);
    }
}

#[test]
fn a_key_that_would_do_nothing_is_refused() {
    for (verdict, line, cause) in [
        ("ask", "read = ['/a']", "`read` cannot ask"),
        ("allow", "remove = ['/a']", "`remove` cannot allow"),
        ("never", "guard = 'name'", "`guard` needs"),
        ("ask", "guard = 'name'", "`guard` applies to `write`"),
        ("ask", "except = ['/a']", "`except` applies to `write`"),
        ("ask", "quiet = true", "`quiet` needs"),
    ] {
        fails(
            &format!("[[rule]]\nname = 'a'\nverdict = '{verdict}'\nrun = ['a']\n{line}"),
            5,
            cause,
        );
    }
}

#[test]
fn a_name_replaces_a_built_in_rule_and_cannot_repeat() {
    let policy = policy(&[r#"name = "private-keys", verdict = "never", read = ["~/.gnupg"]"#]);
    assert!(!at(&policy, "~/.ssh").is_hidden() && at(&policy, "~/.gnupg").is_hidden());

    let second = Source { name: "more.toml".into(), ..source(format!("\n{GOOD}")) };
    let error = load(&[source(GOOD), second]).unwrap_err().to_string();
    assert!(error.starts_with("more.toml:2: ") && error.contains("at site.toml:1"), "{error}");
}

#[test]
fn rules_that_were_not_loaded_are_checked_all_the_same() {
    let mut rules = rules(&[]);
    rules[0].write.push("src".into());
    let error = Policy::new(&rules, &places(), |_| None).err().unwrap().to_string();
    assert!(error.starts_with("rule `workspace`: `write` entry \"src\""), "{error}");
}

#[test]
fn the_limits_hold_at_their_edges() {
    let rule = |n| format!("[[rule]]\nname = 'r{n}'\nverdict = 'never'\nwrite = ['/srv/{n}']\n");
    let full: String = (0..MAX_RULES).map(rule).collect();
    let policy = Policy::new(&load(&[source(&full)]).unwrap(), &places(), |_| None).unwrap();
    expect(&policy, &[(write("/srv/12345/a"), "Never r12345")]);
    assert!(error(full + GOOD).starts_with("site.toml:80001: the policy passes its limit"));

    let comment = source("#".repeat(MAX_BYTES));
    assert!(load(std::slice::from_ref(&comment)).is_ok());
    assert!(load(&[comment, source("\n")]).unwrap_err().to_string().contains("limit of 4 MiB"));
}

#[test]
fn deep_nesting_is_an_error_and_not_a_crash() {
    for text in [format!("rule = {}", "[".repeat(100_000)), "a.".repeat(100_000) + "a = 1"] {
        assert!(error(text).starts_with("site.toml:1: "));
    }
}

#[test]
fn a_character_that_cannot_be_seen_is_shown() {
    let error = load(&[source("[[rule]]\nname\u{a0}= 'x'\n")]).unwrap_err().to_string();
    assert!(error.starts_with("site.toml:2: ") && error.ends_with(r"`name\u{a0}= 'x'`"), "{error}");
}
