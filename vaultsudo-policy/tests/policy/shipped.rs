use super::*;

#[test]
fn ordinary_work_asks_nothing() {
    let policy = policy(&[]);
    for path in [
        "src/main.rs",
        ".git/index.lock",
        ".git/config.lock",
        ".git/refs/heads/config",
        ".git/hooks/pre-commit.sample",
        ".claude/notes.md",
        ".vscode/extensions.json",
        "node_modules/a/.vscode/settings.json",
        "node_modules/a/.claude/skills/b/SKILL.md",
        "src/hooks/use.ts",
    ] {
        expect(&policy, &[(write(&format!("~/shop/{path}")), "Allow workspace")]);
    }
    for path in ["~/.npmrc", "~/.gitconfig", "~/.cargo/config.toml", "/etc/passwd"] {
        assert!(!at(&policy, path).is_hidden(), "{path}");
    }
    expect(
        &policy,
        &[
            (run("/bin/terraform", "terraform plan"), "Ask infrastructure-plans"),
            (unix("/run/systemd/userdb/io.systemd.DynamicUser"), "Allow user-look-ups"),
        ],
    );
}

#[test]
fn what_runs_later_or_acts_outside_asks() {
    let x11 = Action::ConnectAbstract { name: "/tmp/.X11-unix/X0".into() };
    expect(
        &policy(&[]),
        &[
            (write("~/shop/a/.git/hooks/pre-commit"), "Ask git-hooks Name"),
            (write("~/shop/node_modules/a/.git/hooks/pre-commit"), "Ask git-hooks Name"),
            (write("~/shop/.git/worktrees/a/config.worktree"), "Ask git-config GitConfig"),
            (write("~/shop/.git/hooks/a.sample/.git/hooks/b"), "Ask git-hook-folders Name"),
            (write("~/shop/a/.mcp.json"), "Ask mcp-servers Name"),
            (write("~/shop/.claude/settings.local.json"), "Ask agent-settings Name"),
            (write("~/shop/.opencode/plugins/a.js"), "Ask agent-settings Name"),
            (write("~/shop/.vscode/tasks.json"), "Ask editor-tasks Name"),
            (write("~/.bashrc"), "Ask shell-start-up"),
            (write("~/.local/bin/ls"), "Ask user-programs"),
            (write("~/.config/systemd/user/a.service"), "Ask login-services"),
            (unix("/run/docker.sock"), "Ask container-engines"),
            (unix("/run/user/1000/bus"), "Ask session-bus"),
            (unix("/run/user/1000/systemd/private"), "Ask service-manager"),
            (unix("/tmp/tmux-1000/default"), "Ask terminal-multiplexers"),
            (unix("/tmp/ssh-abc/agent.7"), "Never key-agents"),
            (x11, "Ask display-server"),
            (run("/bin/kubectl", "kubectl -n a delete pod b"), "Ask infrastructure-changes"),
            (run("/lib/npm-cli.js", "npm publish"), "Ask package-publishing"),
        ],
    );
}

#[test]
fn node_modules_frees_nothing_beneath_a_guarded_folder() {
    let policy = policy(&[]);
    let settings = rules(&[]).into_iter().find(|rule| rule.name == "agent-settings").unwrap();
    // Names with an extension are files.
    let is_folder = |entry: &&String| !entry.rsplit('/').next().unwrap()[1..].contains('.');
    for entry in settings.write.iter().filter(is_folder).filter(|it| !it.ends_with("/.env")) {
        let entry = entry.replace("**", "~/shop").replace("{workspace}", "~/shop");
        let (start, names) = entry.trim_end_matches('}').split_once('{').unwrap_or((&entry, ""));
        for name in names.split(',').filter(|name| *name != ".env") {
            for rest in ["node_modules/SKILL.md", "x/node_modules/dep/index.js"] {
                let path = format!("{start}{name}/{rest}");
                assert_eq!(policy.judge(&write(&path)).rule.name, "plugin-packages", "{path}");
            }
        }
    }
}

#[test]
fn secrets_are_hidden() {
    let policy = policy(&[]);
    for path in [
        "~/.ssh/id_ed25519",
        "~/.aws/credentials",
        "~/.mozilla/a/cookies",
        "/etc/shadow",
        "~/.fly/config.yml",
        "~/.local/share/com.vercel.cli",
        "~/.config/netlify",
        "~/.config/.wrangler",
        "~/.config/configstore/firebase-tools.json",
        "~/.supabase/access-token",
        "~/.railway/config.json",
        "~/.pulumi/credentials.json",
        "~/.config/pypoetry/auth.toml",
        "~/.my.cnf",
    ] {
        assert!(at(&policy, path).is_hidden(), "{path}");
        assert!(policy.masks().iter().any(|mask| expand(path).0.starts_with(&mask.0)), "{path}");
    }
}

#[test]
fn the_metadata_service_is_refused_beneath_a_wide_allow() {
    let policy = policy(&[r#"name = "net", verdict = "allow", connect = ["*:*"]"#]);
    for to in ["169.254.169.254:80", "[::ffff:169.254.169.254]:80", "[fd00:ec2::254]:80"] {
        expect(&policy, &[(tcp(to), "Never cloud-metadata")]);
    }
}

#[test]
fn what_programs_try_on_their_own_is_refused_quietly() {
    let policy = policy(&[]);
    for action in [
        write("~/.bash_history"),
        write("~/.bash_history-01234.tmp"),
        write("~/.lesshsQ"),
        unix("/run/nscd/socket"),
        unix("/run/systemd/resolve/io.systemd.Resolve"),
        unix("/run/systemd/journal/dev-log"),
    ] {
        assert!(policy.judge(&action).rule.quiet, "{action:?}");
    }
}

#[test]
fn the_manual_lists_each_built_in_rule_and_its_examples_load() {
    let manual = include_str!("../../../docs/policy.md");
    for rule in rules(&[]) {
        assert!(manual.contains(&format!("`{}`", rule.name)), "{}", rule.name);
    }
    let examples = manual.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap());
    assert!(load(&examples.map(source).collect::<Vec<_>>()).unwrap().len() > rules(&[]).len());
}
