//! `vaultsudo init`.

use vaultsudo_tests::{Host, Job};

const FILE: &str = ".vaultsudo.toml";
const ENV: &str =
    "\u{feff}DATABASE_URL=postgres://app:p@ss/word@db.shop.example/shop?sslmode=require\r
TEST_URL='mysql+pymysql://root:hunter2@127.0.0.1:3307/test'\r
# OLD_URL=postgres://old.example/shop\r
ODD_URL=postgres://*/x\r\n";
const SERVERS: &str =
    r#"{"mcpServers": {"notes": {"command": "npx"}, "\"]\u001b*": {"command": "x"}}}"#;

fn host() -> Host {
    Host::new().with_file(".env", ENV).with_file(".mcp.json", SERVERS).with_setup(
        "git init -q; git remote add origin https://sam:hunter2@git.shop.example/shop.git
        git remote add mirror git@mirror.example:shop.git; mkdir bin; touch bin/codex",
    )
}

fn on_terminal(host: &Host) -> Job {
    host.command(&["bash", "-c", "PATH=bin:$PATH vaultsudo init"]).on_terminal().start()
}

fn explain(host: &Host, options: &str) -> String {
    host.bare(&format!("vaultsudo policy explain {options}")).succeeds().stdout
}

#[test]
fn the_answers_become_rules_in_force() {
    let host = host();
    let job = on_terminal(&host);
    for (question, answer) in [
        ("read from git.shop.example", "maybe\n"),
        ("Answer y or n", "Y\n"),
        ("MCP server notes", "yes\n"),
        ("db.shop.example:5432/shop hold real data", "\n"),
        ("localhost:3307/test only for tests", "\n"),
        ("Write this file?", "\n"),
    ] {
        job.says(question).send(answer);
    }
    let output =
        job.succeeds().mentions("mirror.example").mentions("vaultsudo mcp --name notes --");
    let shown = output.mentions("codex").stdout.replace('\r', "");
    assert!(shown.contains(&host.read(FILE)));
    for unwanted in ["hunter2", "word", "old.example", "\x1b", "warning"] {
        assert!(!shown.replace("password", "").contains(unwanted), "{unwanted}");
    }
    host.bare("vaultsudo policy check --strict").succeeds().mentions("3 rule(s)");
    assert!(explain(&host, "--connect git.shop.example:443").starts_with("allow"));
    assert!(explain(&host, "--request 'POST https://git.shop.example/a'").starts_with("ask"));
    assert!(explain(&host, "--connect localhost:3307").starts_with("ask"));
    for (tool, verdict) in [("add_note", "allow"), ("delete_note", "ask")] {
        let script = format!(r#"echo '{{"tool":"mcp:notes/{tool}"}}' | vaultsudo check --dry-run"#);
        host.bare(&script).finish().mentions(&format!(r#""verdict":"{verdict}""#));
    }
}

#[test]
fn unasked_it_only_tightens_and_its_comments_are_valid_rules() {
    let host = host();
    host.command(&["vaultsudo", "init", "--yes"]).on_terminal().start().succeeds();
    let written = host.read(FILE);
    host.bare(&format!("rm {FILE}; yes | vaultsudo init")).succeeds();
    assert_eq!(host.read(FILE), written);
    host.bare("vaultsudo policy trust").succeeds().mentions("only tightens");
    let uncomment = format!(r"sed -i -E 's/^# (\[\[|\w+ = )/\1/' {FILE}; vaultsudo policy trust");
    host.bare(&format!("{uncomment}; vaultsudo policy check --strict"))
        .succeeds()
        .mentions("4 rule(s)");
}

#[test]
fn it_never_overwrites() {
    let host = Host::new();
    for answer in ["n\n", "\x04"] {
        let job = on_terminal(&host);
        job.says("Write this file?").send(answer);
        job.fails().mentions("nothing was written");
        assert!(!host.exists(FILE));
    }
    let job = on_terminal(&host);
    job.says("Write this file?");
    host.write(FILE, "# mine");
    job.send("y\n");
    job.fails().mentions("exists");
    host.bare("vaultsudo init --yes").fails().mentions("stays as it is");
    assert_eq!(host.read(FILE), "# mine");
    host.bare(&format!("ln -sf elsewhere {FILE}; vaultsudo init --yes")).fails();
    assert!(!host.exists("elsewhere"));
}

#[test]
fn outside_a_project_it_writes_the_users_layer_and_needs_no_daemon() {
    let host = Host::new();
    host.stop_daemon(vaultsudo_tests::Signal::TERM);
    host.bare(
        "cd; DATABASE_URL=mysql://10.0.0.5 vaultsudo init && vaultsudo policy check --strict",
    )
    .succeeds();
    assert!(
        host.read("~/.config/vaultsudo/policy.d/init.toml").contains("rows,other 10.0.0.5:3306")
    );
}

#[test]
fn it_is_refused_inside_a_session() {
    let host = Host::new();
    host.run("vaultsudo init --yes")
        .fails()
        .mentions("nothing inside a session may write a policy");
    assert!(!host.exists(FILE) && host.events("trespass").len() == 1);
}
