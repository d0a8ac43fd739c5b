//! `vaultsudo hook`: `check` for an agent's hooks. Each agent runs the tool if its hook merely
//! crashes or is slow, so every failure here ends in the one status that blocks.

use std::io::{self, Write};
use std::process::exit;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, bail, ensure};
use clap::{Args, ValueEnum};
use vaultsudo_common::text::printable;
use vaultsudo_common::tool::{Context, Name, Order, Via};
use vaultsudo_tools::{Json, classify, report};

use super::check::{GRACE, read_all};
use crate::run::timeout_ms;
use crate::tools::Desk;

/// With this status, all three give standard error to the model in place of the tool's result.
const BLOCK: i32 = 2;

#[derive(Args)]
pub struct Options {
    agent: Agent,
    /// How long a call waits for an answer. The agent must give its hook 5s more
    #[arg(long, value_name = "TIME", default_value = "50s", value_parser = timeout_ms)]
    timeout: u64,
    /// Outside a session, allow only this scope's tools
    #[arg(long, value_name = "NAME")]
    scope: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Agent {
    Claude,
    Codex,
    Gemini,
}

enum Stage {
    Before,
    After { failed: bool },
}

pub fn run(options: Options) -> ! {
    std::panic::set_hook(Box::new(|panic| block(&format!("its hook failed: {panic}"))));
    let limit = Duration::from_millis(options.timeout).saturating_add(GRACE);
    std::thread::spawn(move || {
        std::thread::sleep(limit);
        block("no verdict came in time. Ask the user to run `vaultsudo doctor`.")
    });
    match judge(options) {
        // Saying nothing leaves the agent's own prompts as they are.
        Ok(()) => exit(0),
        Err(error) => block(&format!("{error:#}")),
    }
}

fn block(cause: &str) -> ! {
    let _ = writeln!(io::stderr(), "vaultsudo blocked this call: {}", printable(cause));
    exit(BLOCK)
}

fn judge(Options { agent, timeout, scope }: Options) -> Result<()> {
    let event = Json::parse(&read_all(io::stdin())?)?;
    let (stage, name) = (stage(agent, &event)?, name(agent, &event)?);
    if let Stage::After { failed } = stage {
        let result = event.get("tool_response").or(event.get("error")).map(Json::canonical);
        let report = report(name, failed, result.unwrap_or_default().as_bytes());
        // The tool has run, so there is nothing left to block.
        let _ = Desk::open(scope).and_then(|desk| desk.report(report));
        return Ok(());
    }
    scope.as_deref().map(super::scope::check_here).transpose()?;
    let desk = Desk::open(scope)?;
    let cwd = event.get("cwd").and_then(Json::text).filter(|cwd| cwd.starts_with('/'));
    let folder = cwd.map_or(desk.context.folder.clone(), Into::into);
    let arguments = event.get("tool_input").context("the hook's input has no `tool_input`")?;
    let call = classify(name, arguments, Via::Hook, &Context { folder, ..desk.context.clone() })?;
    let judgement = desk.ask(&Order::Call { call: call.into(), patience_ms: Some(timeout) })?;
    ensure!(judgement.may_run(), judgement.message);
    Ok(())
}

fn stage(agent: Agent, event: &Json) -> Result<Stage> {
    let error = event.get("tool_response").and_then(|response| response.get("error"));
    let failed = error.is_some_and(|error| *error != Json::Null);
    Ok(match (agent, event.get("hook_event_name").and_then(Json::text).unwrap_or_default()) {
        (Agent::Claude | Agent::Codex, "PreToolUse") | (Agent::Gemini, "BeforeTool") => {
            Stage::Before
        }
        (Agent::Claude | Agent::Codex, "PostToolUse") | (Agent::Gemini, "AfterTool") => {
            Stage::After { failed }
        }
        (Agent::Claude, "PostToolUseFailure") => Stage::After { failed: true },
        (_, other) => bail!(
            "`{other:.40}` is not this agent's event before or after a tool. Ask the user to check \
             the hook's settings."
        ),
    })
}

fn name(agent: Agent, event: &Json) -> Result<Name> {
    // Gemini CLI's own name for an MCP tool does not show where the server's name ends.
    let server = event.get("mcp_context").filter(|_| agent == Agent::Gemini);
    let part = |key| server?.get(key)?.text();
    let name = event.get("tool_name").and_then(Json::text);
    match part("server_name").zip(part("tool_name")) {
        Some((server, tool)) => Name::mcp(server, tool),
        None => Name::parse(name.context("the hook's input has no `tool_name`")?),
    }
    .map_err(Error::msg)
}
