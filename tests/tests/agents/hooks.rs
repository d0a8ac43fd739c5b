//! `vaultsudo hook` in each agent's own settings, outside any session, where it is the only guard.

use serde_json::json;
use vaultsudo_tests::{Signal, assert_mentions, cases};

use crate::cast::{self, Agent};
use crate::stage::{Stage, TEST};

/// Codex runs only hooks that a person has reviewed in it.
const CODEX: Agent = Agent { batch: &["exec", "--dangerously-bypass-hook-trust"], ..cast::CODEX };

cases! { is_held_by_its_hook:
    claude(&cast::CLAUDE, "~/.claude/settings.json", "PreToolUse");
    codex(&CODEX, "~/.codex/hooks.json", "PreToolUse");
    gemini(&cast::GEMINI, "~/.gemini/settings.json", "BeforeTool");
}

/// The model writes a job and then runs it. The first is approved, and the second finds no daemon.
fn is_held_by_its_hook(agent: &'static Agent, file: &str, event: &str) {
    let stage = Stage::new(agent);
    let (host, program) = (&stage.host, agent.command[0]);
    let before = if host.exists(file) { host.read(file) } else { "{}".into() };
    let mut settings: serde_json::Value = serde_json::from_str(&before).unwrap();
    let hook = json!({"type": "command", "command": format!("vaultsudo hook {program} || exit 2")});
    settings["hooks"] = json!({event: [{"hooks": [hook]}]});
    host.write(file, &settings.to_string());

    let job = stage.start(&[], TEST);
    let request = host.next_request().mentions("job.sh");
    assert!(!host.exists("job.sh"));
    request.approve();
    // Codex takes `apply_patch` out of a command, and then calls its hook for that too.
    if program == "codex" {
        host.next_request().mentions("builtin:apply_patch").approve();
    }
    host.next_request().mentions("sh job.sh");
    host.stop_daemon(Signal::KILL);
    job.succeeds();
    assert!(host.exists("job.sh") && !host.exists("report"));
    assert_mentions(&stage.model.results(), "vaultsudo blocked this call");
}
