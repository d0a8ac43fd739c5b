use super::*;

fn rename(from: &str, to: &str, exchange: bool) -> Action {
    Action::Rename { from: target(from), to: target(to), exchange, content: None }
}

#[test]
fn the_default_names_the_workspace() {
    let policy = policy(&[]);
    let ruling = policy.judge(&write("~/shopping"));
    assert_eq!(
        ruling.citation().to_string(),
        "outside-workspace: changes outside ~/shop need approval"
    );
    assert!(ruling.is_default());
    assert!(!policy.judge(&write("~/shop/a")).is_default());
}

#[test]
fn with_no_workspace_its_patterns_match_nothing() {
    let places = Places { workspace: None, ..places() };
    let policy = Policy::new(&rules(&[]), &places, |_| None).unwrap();
    assert!(policy.judge(&write("~/shop/a")).citation().reason.contains("no workspace"));
    assert_eq!(policy.zones(), []);
}

#[test]
fn a_workspace_is_never_read_as_a_glob() {
    let places = Places { workspace: Some("/w/[ab]*".into()), ..places() };
    let policy = Policy::new(&rules(&[]), &places, |_| None).unwrap();
    expect(
        &policy,
        &[(write("/w/[ab]*/x"), "Allow workspace"), (write("/w/a1/x"), "Ask outside-workspace")],
    );
}

#[test]
fn a_relative_place_is_refused() {
    let places = Places { hidden: vec!["root/state".into()], ..places() };
    let error = Policy::new(&[], &places, |_| None).err().unwrap();
    assert_eq!(error.to_string(), "`root/state`: this path must be absolute");
}

#[test]
fn globs_match_within_one_component() {
    let policy = policy(&[r#"name = "g", verdict = "never", write = [
        '/a/*.pem', '/b/?[0-9]/', '/c/{x,y}/**', '/d/**/z', '/e/!f*', '/f/\*',
    ]"#]);
    for path in ["/a/.k.pem", "/a/k.pem/x", "/b/v1", "/c/y", "/d/z", "/d/1/2/z", "/e/!f", "/f/*"] {
        expect(&policy, &[(write(path), "Never g")]);
    }
    for path in ["/a", "/a/x/k.pem", "/b/vv", "/c/z", "/d/1", "/e/g", "/f/x"] {
        expect(&policy, &[(write(path), "Ask outside-workspace")]);
    }
    let not_utf8 = Bytes(b"/a/\xff\n.pem".into());
    assert_eq!(brief(policy.cursor(not_utf8.as_path()).write(false)), "Never g");
}

#[test]
fn only_what_restricts_ignores_case() {
    let policy = policy(&[r#"name = "a", verdict = "allow", write = ["/o"], except = ["/o/x"]"#]);
    expect(
        &policy,
        &[
            (write("~/.SSH/config"), "Never private-keys"),
            (write("~/shop/.GIT/Hooks/x"), "Ask git-hooks Name"),
            (write("~/SHOP/x"), "Ask outside-workspace"),
            (write("~/shop/NODE_MODULES/.envrc"), "Ask direnv Name"),
            (write("/o/X"), "Ask outside-workspace"),
            (write("/o/y"), "Allow a"),
        ],
    );
}

#[test]
fn only_what_restricts_follows_symlinks() {
    let policy = linked(
        &[r#"name = "cache", verdict = "allow", write = ["~/.cache"]"#],
        &[
            ("~/.ssh", "~/shop/ssh"),
            ("~/.config", "~/shop/config"),
            ("~/.cache", "/etc"),
            ("~/.sh_history", "/dev/null"),
            ("/var/lib/vaultsudo", "/data/vs"),
        ],
    );
    expect(
        &policy,
        &[
            (write("~/shop/ssh/config"), "Never private-keys"),
            (write("~/.ssh"), "Never private-keys"),
            (write("~/shop/config/gh/hosts.yml"), "Never access-tokens"),
            (write("/data/vs/state/key"), "Never vaultsudo-itself"),
            (write("/etc/passwd"), "Ask outside-workspace"),
            (write("/dev/null"), "Ask outside-workspace"),
        ],
    );
    assert!(policy.masks().contains(&expand("~/shop/ssh")));
}

#[test]
fn a_guard_is_offered_only_where_nothing_else_objects() {
    let policy = policy(&[
        r#"name = "plain", verdict = "ask", write = ["{workspace}/plain"]"#,
        r#"name = "named", verdict = "ask", guard = "name", write = ["{workspace}/named"]"#,
    ]);
    expect(
        &policy,
        &[
            (write("~/shop/.git/config"), "Ask git-config GitConfig"),
            (write("~/shop/named/.git/config"), "Ask named Name"),
            (write("~/shop/plain/.git/hooks/x"), "Ask plain"),
            (write("~/other/.git/config"), "Ask git-config"),
            (rename("~/other/x", "~/shop/.git/config", false), "Ask outside-workspace"),
            (rename("~/shop/x", "~/shop/.git/config", false), "Ask git-config GitConfig"),
        ],
    );
}

#[test]
fn ours_counts_as_an_allow_and_no_more() {
    let policy = policy(&[r#"name = "no", verdict = "never", write = ["/tmp/no"]"#]);
    let ours = |path| brief(at(&policy, path).write(true));
    assert_eq!(ours("/tmp/x"), "Allow own-temporary-file");
    assert_eq!(ours("/tmp/x/.git/config"), "Ask git-config GitConfig");
    assert_eq!(ours("/tmp/no/x"), "Never no");
}

#[test]
fn an_exception_leaves_other_rules_and_lists_alone() {
    let policy = policy(&[
        r#"name = "a", verdict = "never", read = ["/r"], write = ["/w"], except = ["/*/x"]"#,
        r#"name = "b", verdict = "ask", write = ["/w"]"#,
    ]);
    expect(
        &policy,
        &[(write("/w/y"), "Never a"), (write("/w/x/y"), "Ask b"), (write("/r/x"), "Never a")],
    );
}

#[test]
fn a_quiet_rule_does_not_silence_another() {
    let policy = policy(&[r#"name = "q", verdict = "never", quiet = true, write = ["~"]"#]);
    expect(&policy, &[(write("~/.ssh/x"), "Never private-keys"), (write("~/x"), "Never q")]);
}

#[test]
fn remove_covers_a_folder_and_those_above_it() {
    let policy = policy(&[r#"name = "keep", verdict = "ask", remove = ["**/data/raw"]"#]);
    let tree = |path| Action::DeleteTree { file: target(path) };
    expect(
        &policy,
        &[
            (tree("~"), "Never home-folder"),
            (tree("/"), "Never home-folder"),
            (Action::Delete { file: target("/home") }, "Never home-folder"),
            (tree("~/old"), "Ask outside-workspace"),
            (tree("~/shop/data/raw"), "Ask keep"),
            (tree("~/shop/data"), "Allow workspace"),
            (tree("~/shop/data/raw/x"), "Allow workspace"),
            (rename("~/shop/data/raw", "~/shop/x", false), "Ask keep"),
            (rename("~/shop/x", "~/shop/data/raw", false), "Allow workspace"),
            (rename("~/shop/x", "~/shop/data/raw", true), "Ask keep"),
        ],
    );
}

#[test]
fn both_ends_of_a_link_are_judged() {
    let link = |from, to| Action::Link { from: target(from), to: target(to), content: None };
    expect(
        &policy(&[]),
        &[
            (link("~/.ssh/id", "~/shop/x"), "Never private-keys"),
            (link("~/shop/x", "~/.bashrc"), "Ask shell-start-up"),
        ],
    );
}

#[test]
fn beneath_finds_the_name_that_a_symlink_would_redirect() {
    let policy = policy(&[]);
    let beneath = |path| at(&policy, path).beneath().map(brief);
    assert_eq!(beneath("~/shop/a/.claude").unwrap(), "Ask agent-settings Name");
    assert_eq!(beneath("~/shop/.git").unwrap(), "Ask git-hooks Name");
    assert!(beneath("~/.config").unwrap().starts_with("Never"));
    assert_eq!(beneath("~/shop/src"), None);
    assert_eq!(beneath("~/shop/node_modules/a/.vscode"), None);
}

#[test]
fn ordinary_folders_have_equal_cursors() {
    let policy = policy(&[]);
    assert_eq!(at(&policy, "~/shop/src"), at(&policy, "~/shop/target/debug"));
    for special in [".git", ".claude", "node_modules", "node_modules/a", ".git/hooks/a"] {
        assert_ne!(at(&policy, "~/shop/src"), at(&policy, &format!("~/shop/{special}")));
    }
}

#[test]
fn vaultsudo_is_out_of_reach_whatever_the_rules() {
    let policy = policy(&[
        r#"name = "all", verdict = "allow", read = ["/"], write = ["/"], connect = ["/"]"#,
        r#"name = "no", verdict = "never", connect = ["/run/vaultsudo/daemon.sock"]"#,
    ]);
    expect(
        &policy,
        &[
            (write("/etc/vaultsudo/policy.d/x.toml"), "Never vaultsudo-itself"),
            (write("/var/lib/vaultsudo/state/key"), "Never vaultsudo-itself"),
            (unix("/var/lib/vaultsudo/state/s"), "Never vaultsudo-itself"),
            (write("/run/vaultsudo/daemon.sock"), "Never vaultsudo-itself"),
            (unix("/run/vaultsudo/daemon.sock"), "Allow vaultsudo-socket"),
        ],
    );
    assert!(at(&policy, "/var/lib/vaultsudo/state/key").is_hidden());
    assert!(!at(&policy, "/etc/vaultsudo").is_hidden());
}

#[test]
fn zones_are_the_outermost_literal_allows() {
    let policy = policy(&[r#"name = "z", verdict = "allow", write = [
        "/srv/a/b", "/srv/a-b", "/srv/a/**", "/srv/a", "/opt/*", "~/.ssh/x", "{workspace}/x",
    ]"#]);
    assert_eq!(policy.zones(), ["~/shop", "/srv/a", "/srv/a-b"].map(expand));
}

#[test]
fn masks_are_the_unreadable_paths() {
    let mut rules = rules(&[
        r#"name = "m", verdict = "never", read = ["~/a/", "~/a", '/b/\[c]'], write = ["/w"]"#,
        r#"name = "r", verdict = "allow", read = ["/r"]"#,
    ]);
    rules.retain(|rule| rule.name.len() == 1);
    let policy = Policy::new(&rules, &places(), |_| None).unwrap();
    assert_eq!(policy.masks(), ["/b/[c]", "~/a", "/var/lib/vaultsudo/state"].map(expand));
}
