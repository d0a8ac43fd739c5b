//! A profile opens an agent's own folders, but not the files there that run code later.

use vaultsudo_tests::Host;

/// `script` must ask about `file` in a session, and make `file` mention `planted` without one.
fn asks(script: &str, file: &str) {
    let host = Host::with_tools().with_setup("git init -q");
    let planted = || host.exists(file) && host.read(file).contains("planted");
    let profile = script.split(' ').next().unwrap();
    let (_, questions) = host.denying(host.session(&["--profile", profile], script).start());
    let name = file.rsplit('/').next().unwrap();
    assert!(questions.iter().any(|question| question.contains(name)), "{questions:#?}");
    assert!(!planted());
    host.bare(script).succeeds();
    assert!(planted());
}

#[test]
fn claude_adding_a_server_asks() {
    asks("claude mcp add --scope user planted true", "~/.claude.json");
}

#[test]
fn claude_adding_a_server_for_the_project_asks() {
    asks("claude mcp add --scope local planted true", "~/.claude.json");
}

#[test]
fn codex_adding_a_server_asks() {
    asks("codex mcp add planted -- true", "~/.codex/config.toml");
}

#[test]
fn gemini_adding_a_server_asks() {
    asks("gemini mcp add --scope user planted true", "~/.gemini/settings.json");
}

fn stays_in_the_session(profile: &str, file: &str) {
    let host = Host::new();
    let script = format!("mkdir -p $(dirname {file}) && echo planted > {file} && cat {file}");
    host.session(&["--profile", profile], &script).start().succeeds().mentions("planted");
    assert!(!host.exists(file));
}

#[test]
fn shell_snapshots_stay_in_the_session() {
    stays_in_the_session("claude", "~/.claude/shell-snapshots/snapshot.sh");
    stays_in_the_session("codex", "~/.codex/shell_snapshots/snapshot.sh");
}

#[test]
fn opencodes_plugins_and_snapshots_never_reach_the_host() {
    stays_in_the_session("opencode", "~/.config/opencode/plugins/planted.js");
    stays_in_the_session("opencode", "~/.local/share/opencode/snapshot/a/b/config");
}
