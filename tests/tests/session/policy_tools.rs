//! `vaultsudo policy check`, `explain` and `suggest`.

use serde_json::Value;
use vaultsudo_tests::{Host, Signal};

use crate::layers::{PROJECT, USER, rule};

#[test]
fn check_reports_on_every_layer_with_no_daemon() {
    let host = Host::new();
    host.stop_daemon(Signal::TERM);
    host.bare("vaultsudo policy check --strict").succeeds().mentions("No problem");

    host.write(USER, &rule("workspace", "allow", "~/.aws/cache"));
    host.write(PROJECT, &rule("data", "allow", "~/data"));
    let output = host.bare("vaultsudo policy check").succeeds();
    output
        .mentions("mine.toml:1")
        .mentions("never decides")
        .mentions("does not replace")
        .mentions("policy trust");
    host.bare("vaultsudo policy check --strict").fails();

    host.write_policy("site.toml", &rule("x", "alow", "/x"));
    host.write(PROJECT, "[[rule]]\nwrit = []");
    let found = host.bare("vaultsudo policy check --json").fails();
    found.mentions("site.toml:3: unknown verdict").mentions(".vaultsudo.toml:2: unknown key");

    host.write("draft.toml", &rule("x", "never", "/x"));
    host.bare("vaultsudo policy check draft.toml").succeeds().mentions("1 rule");
    host.bare("vaultsudo policy check missing.toml").fails().mentions("cannot read missing.toml");
}

fn explain(host: &Host, arguments: &str) -> Value {
    let output = host.bare(&format!("vaultsudo policy explain --json {arguments}")).succeeds();
    serde_json::from_str(&output.text()).unwrap()
}

#[test]
fn explain_runs_nothing_and_says_what_a_session_then_does() {
    let host = Host::new().with_file("~/notes", "").with_file("~/.aws/credentials", "");
    let host = host.with_file("a", "").with_setup("git init -q; ln -s ~/notes link");
    for (command, verdict, rule) in [
        ("rm -rf ~", "never", "home-folder"),
        ("rm -rf .git", "never", "git-history"),
        ("rm ~/notes", "ask", "outside-workspace"),
        ("mv ~/notes .", "ask", "outside-workspace"),
        ("cp a link", "ask", "outside-workspace"),
        ("tee -a ~/.bashrc", "ask", "shell-start-up"),
        ("touch .vaultsudo.toml", "never", "vaultsudo-itself"),
        ("cp a /tmp/new", "allow", "own-temporary-file"),
        ("rm link", "allow", "workspace"),
        ("ls ~", "allow", "any-program"),
    ] {
        let before = host.tree("~/");
        let said = explain(&host, &format!("-- {command}"));
        assert_eq!([&said["verdict"], &said["rule"]], [verdict, rule], "{command}");
        assert!(host.tree("~/") == before, "{command}");

        let (output, questions) = host.denying(host.run(&format!("{command} < /dev/null")));
        assert_eq!(!questions.is_empty(), verdict == "ask", "{command}");
        assert_eq!(output.text().contains("never allowed"), verdict == "never", "{command}");
    }
}

#[test]
fn explain_takes_paths_hosts_and_a_profile_and_names_the_layer() {
    let host = Host::new()
        .with_file(USER, "\n[[rule]]\nname = 'db'\nverdict = 'never'\nconnect = ['db.test:*']");
    for (arguments, verdict) in [
        ("--read ~/.aws/credentials", "never"),
        ("--read ~/notes", "allow"),
        ("--write ~/.claude/x", "ask"),
        ("--profile claude --write ~/.claude/x", "allow"),
        ("--connect 169.254.169.254:80", "never"),
        ("--connect unix:/run/docker.sock", "ask"),
        ("--request 'DELETE https://api.github.com/repos/a/b'", "never"),
        ("--request 'DELETE https://other.test/repos/a/b'", "allow"),
        ("-- terraform -chdir=prod apply", "ask"),
    ] {
        assert_eq!(explain(&host, arguments)["verdict"], verdict, "{arguments}");
    }
    let origin = &explain(&host, "--connect DB.test:5432")["origin"];
    assert_eq!(*origin, serde_json::json!({ "layer": "user", "file": USER, "line": 2 }));
    host.bare("vaultsudo policy explain --connect db.test").fails().mentions("HOST:PORT");
    host.works("vaultsudo policy explain --connect db.test:1").mentions("user's policy");
}

fn a_suggestion_makes_the_same_work_silent_and_opens_nothing_else(options: &[&str]) {
    const WORK: &str =
        "set -e; echo x >> ~/notes/'*'; mkdir -p ~/out/run; echo x > ~/out/run/$RANDOM";
    let host = Host::new()
        .with_file("~/notes/other", "")
        .with_setup("mkdir -p ~/.config/vaultsudo/policy.d");
    host.bare("vaultsudo policy suggest").fails().mentions("no session");
    host.approving(host.session(options, &format!("{WORK}; echo x >> ~/.bashrc")).start());
    assert!(host.questions().len() > 3);

    let saved = format!("vaultsudo policy suggest > new.toml; mv new.toml {USER}; cat {USER}");
    host.bare(&saved).succeeds().mentions("rule shell-start-up asks");
    host.bare("vaultsudo policy check --strict").succeeds();
    host.works(WORK);
    host.bare("rm -r ~/out").succeeds();
    host.works(WORK);
    for other in ["~/notes/other", "~/notes/new", "~/out/other", "~/.bashrc"] {
        let (_, questions) = host.denying(host.run(&format!("echo x >> {other}")));
        crate::assert_one_question(&questions, &[other]);
    }
}

cases! { a_suggestion_makes_the_same_work_silent_and_opens_nothing_else:
    from_approvals(&[]);
    from_observing(&["--observe"]);
}
