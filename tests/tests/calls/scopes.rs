//! `--scope` and `vaultsudo scope`.

use serde_json::json;
use vaultsudo_tests::{Host, Job, Signal, wait_until};

use crate::{MERGE, check, verdict, verdicts};

pub const SCOPES: &str = "
[[scope]]
name = 'review'
tools = ['builtin:Read', 'mcp:github/get_*']
[[scope]]
name = 'release'
tools = ['mcp:github/*']
[[scope]]
name = 'slides'
tools = ['skill:deck*']
[[scope]]
name = 'typo'
tools = ['builtin:Raed']";

fn stream(host: &Host, scope: &str) -> (Job, String) {
    let job =
        host.session(&["--scope", scope], "echo ready >&2; exec vaultsudo check --stream").start();
    job.prints("ready");
    (job, host.sessions()[0]["id"].as_str().unwrap().into())
}

fn call(job: &Job, tool: &str) {
    let answers = || job.printed().matches("\"verdict\"").count();
    let before = answers();
    job.send(&format!("{}\n", json!({"tool": tool})));
    wait_until("an answer", || answers() > before);
}

#[test]
fn a_scope_limits_a_task_inside_a_session_or_outside() {
    let host = Host::new().with_policy(SCOPES);
    for (tool, expected) in [
        ("mcp__github__get_issue", "allow tool-read"),
        ("mcp__github__list_issues", "never out-of-scope"),
        ("Bash", "never out-of-scope"),
        ("mcp__github__delete_repo", "never tool-remote-deletion"),
    ] {
        let script = check(tool, json!({}));
        assert_eq!(verdict(host.session(&["--scope", "review"], &script).start()), expected);
        assert_eq!(verdict(host.bare(&(script + " --scope review"))), expected);
    }
    assert_eq!(
        verdict(host.bare(&check("mcp__github__list_issues", json!({})))),
        "allow tool-read"
    );
}

#[test]
fn a_scope_that_is_unknown_or_matches_nothing_stops_the_launch() {
    let host = Host::new().with_policy(SCOPES);
    let launch = |scope, script| host.session(&["--scope", scope], script).start();
    launch("reveiw", "true").exits(125).mentions("did you mean `review`?");
    launch("typo", "true").exits(125).mentions("`builtin:Raed`");
    launch("slides", "true").exits(125).mentions("`skill:deck*`");
    host.write("~/.claude/skills/deck-maker/SKILL.md", "");
    let [ours, other] = ["deck-maker", "pdf"].map(|name| check("Skill", json!({"skill": name})));
    assert_eq!(verdict(launch("slides", &ours)), "allow local-tool");
    assert_eq!(verdict(launch("slides", &other)), "never out-of-scope");
}

#[test]
fn a_person_changes_a_live_scope_and_a_restart_or_an_edit_does_not() {
    let host = Host::new().with_policy(SCOPES);
    let (job, id) = stream(&host, "review");
    let list = "mcp__github__list_issues";
    host.write_policy("test.toml", &SCOPES.replace("get_*", "*"));
    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    call(&job, list);
    host.bare(&format!("vaultsudo scope set {id} typo")).fails().mentions("Raed");
    host.bare(&format!("vaultsudo scope set {id} release")).succeeds();
    host.bare("vaultsudo scope").succeeds().mentions(&format!("mcp:github/*\n  sessions  {id}"));
    call(&job, list);
    host.bare(&format!("vaultsudo scope clear {id}")).succeeds();
    call(&job, "get_weather");
    assert_eq!(
        verdicts(&job.succeeds()),
        ["never out-of-scope", "allow tool-read", "allow tool-read"]
    );
    let log = host.cli(&["audit", "log", "--json"]).succeeds();
    log.mentions(r#""scope_at_definition":"review","scope_at_dispatch":"release""#);
    assert_eq!(host.events("scope_set").len(), 3);
}

#[test]
fn a_held_call_does_not_outlast_its_scope() {
    let host = Host::new().with_policy(SCOPES);
    let (job, id) = stream(&host, "release");
    job.send(&format!("{}\n", json!({"tool": MERGE})));
    let request = host.next_request();
    host.bare(&format!("vaultsudo scope set {id} review")).succeeds();
    assert_eq!(request.approve().result(), "unused");
    assert_eq!(verdicts(&job.succeeds()), ["deny tool-change"]);
}

#[test]
fn the_agent_cannot_change_its_own_scope() {
    let host = Host::new().with_policy(SCOPES);
    let own = "id=$(vaultsudo sessions --json | grep -o '\"id\":\"[^\"]*' | cut -c7-)";
    let merge = check(MERGE, json!({}));
    let script = format!(
        "{own}; vaultsudo scope clear $id; vaultsudo scope set $id release; {merge} --scope release; {merge}"
    );
    let output = host.session(&["--scope", "review"], &script).start().fails();
    assert_eq!(verdicts(&output), ["deny unavailable", "never out-of-scope"]);
    assert_eq!(host.events("trespass").len(), 2);
}
