//! `vaultsudo mcp`: stands between an MCP client and a server on standard input and output, or is
//! itself the server of the [`audit`] tools. docs/mcp.md is the manual.
//!
//! One thread reads the client's [`requests`], and one the server's [`answers`]. Each waits a moment
//! for the daemon's verdict, and leaves a longer [`hold`] to a thread of its own.

mod answers;
mod audit;
mod hold;
mod lines;
mod proxy;
mod requests;
mod server;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};

use self::proxy::Settings;
use crate::run::timeout_ms;

/// As for `vaultsudo-run`, since any other status is the server's own.
const NOT_STARTED: i32 = 125;
/// These start a server, and say nothing of which.
const STARTERS: [&str; 14] = [
    "bash", "bun", "bunx", "deno", "dlx", "exec", "node", "npm", "npx", "pipx", "pnpm", "run",
    "uv", "uvx",
];

#[derive(clap::Args)]
pub struct Options {
    /// Serve read-only tools on the audit log and the policy
    #[arg(long, conflicts_with_all = ["name", "scope", "timeout", "server"])]
    audit: bool,
    /// The server's tools are mcp:NAME/TOOL [default: its program, script or package]
    #[arg(long, value_parser = plain_name)]
    name: Option<String>,
    /// Outside a session, offer and allow only this scope's tools
    #[arg(long, value_name = "NAME")]
    scope: Option<String>,
    /// How long a call waits for an answer [default: the session's timeout, or 90s]
    #[arg(long, value_name = "TIME", value_parser = timeout_ms)]
    timeout: Option<u64>,
    /// The command that starts the server
    #[arg(required_unless_present = "audit", trailing_var_arg = true)]
    server: Vec<OsString>,
}

pub fn run(options: Options) -> Result<()> {
    let Options { audit, name, scope, timeout, server } = options;
    if audit {
        return audit::serve();
    }
    let name = name.unwrap_or_else(|| name_in(&server));
    let Err(error) = server::run(&server, Settings { name, scope, timeout });
    lines::tell(&format!("{error:#}"));
    std::process::exit(NOT_STARTED)
}

pub fn plain_name(text: &str) -> Result<String> {
    let fits = (1..=64).contains(&text.len()) && text.chars().all(is_plain);
    ensure!(fits, "a name is 1 to 64 letters, digits, dots, hyphens and underscores");
    Ok(text.into())
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

fn name_in(command: &[OsString]) -> String {
    let words = command.iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let mut names = words.filter_map(|word| {
        let name = Path::new(word).file_name()?.to_str()?.split(|c| !is_plain(c)).next()?;
        let endings = [".js", ".mjs", ".ts", ".py", ".sh"];
        plain_name(endings.iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name)).ok()
    });
    let is_starter = |name: &str| STARTERS.contains(&name) || name.starts_with("python");
    names.find(|name| !is_starter(name)).unwrap_or_else(|| "server".into())
}
