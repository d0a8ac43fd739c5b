//! What this machine and this project use. A cloned repository chose some of it, so only plain names
//! are kept, and never a password.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_policy::Profile;

use crate::commands::mcp::plain_name;
use crate::run::broker::dotenv;

const FILE_BYTES: usize = 16 << 20;
/// Of each kind, so that the questions stay few.
const MOST: usize = 5;
const ENV_FILES: [&str; 4] = [".env", ".env.local", ".env.development", ".env.production"];
/// In the workspace or the home folder.
const MCP_FILES: [&str; 5] =
    [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".gemini/settings.json", ".claude.json"];

pub struct Found {
    pub agents: Vec<String>,
    pub remotes: Vec<Remote>,
    pub servers: Vec<Server>,
    pub databases: Vec<Database>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    pub host: String,
    /// If it is reached by HTTPS.
    pub port: Option<u16>,
}

/// An MCP server that an agent starts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    pub name: String,
    is_proxied: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Database {
    pub host: String,
    pub port: u16,
    pub name: Option<String>,
}

impl Found {
    pub fn look(home: &Path, workspace: Option<&Path>) -> Self {
        let is_installed = |program: &String| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
        };
        let agents = Profile::all().filter_map(|it| it.commands.into_iter().find(is_installed));
        let urls = workspace.map(|it| vaultsudo_git::Config::read(&Local, home, it).urls());
        let settings = workspace.into_iter().chain([home]).flat_map(|it| texts(it, &MCP_FILES));
        let mut values: Vec<String> = std::env::var("DATABASE_URL").into_iter().collect();
        for text in workspace.into_iter().flat_map(|it| texts(it, &ENV_FILES)) {
            values
                .extend(dotenv::lines(&text).filter(|it| !it.is_comment).map(|it| it.value.into()));
        }
        let mut servers = few(settings.flat_map(|text| servers(&text)));
        servers.dedup_by(|next, first| next.name == first.name);
        Self {
            agents: agents.collect(),
            remotes: few(urls.iter().flatten().filter_map(|url| remote(url))),
            servers,
            databases: few(values.iter().filter_map(|url| database(url))),
        }
    }

    pub fn summary(&self) -> String {
        let row = |kind: &str, mut names: Vec<String>| {
            names.dedup();
            format!(
                "{kind:<13}{}\n",
                if names.is_empty() { "none found".into() } else { names.join(", ") }
            )
        };
        row("Agents", self.agents.clone())
            + &row("Git remotes", self.remotes.iter().map(|it| it.host.clone()).collect())
            + &row("MCP servers", self.servers.iter().map(|it| it.name.clone()).collect())
            + &row("Databases", self.databases.iter().map(Database::entry).collect())
    }

    pub fn next_steps(&self) -> String {
        let agent = self.agents.first().map_or("YOUR-AGENT", String::as_str);
        let wrap = |Server { name, .. }: &Server| {
            format!(
                "Put `vaultsudo mcp --name {name} --` before the command of the MCP server {name}.\n"
            )
        };
        let wraps: String = self.servers.iter().filter(|it| !it.is_proxied).map(wrap).collect();
        format!("{wraps}Start an agent with `vaultsudo-run {agent}`.\n")
    }
}

impl Database {
    /// As an `sql` entry names it.
    pub fn entry(&self) -> String {
        let name = self.name.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        format!("{}:{}{name}", self.host, self.port)
    }
}

fn few<T: Ord>(all: impl Iterator<Item = T>) -> Vec<T> {
    all.collect::<BTreeSet<_>>().into_iter().take(MOST).collect()
}

/// What cannot be read is left out.
fn texts(folder: &Path, names: &[&str]) -> Vec<String> {
    let read = |name: &&str| Local.read(&folder.join(name), FILE_BYTES).ok();
    names.iter().filter_map(read).map(|bytes| String::from_utf8_lossy(&bytes).into()).collect()
}

fn servers(settings: &str) -> Vec<Server> {
    let settings: Value =
        serde_json::from_str(settings.trim_start_matches('\u{feff}')).unwrap_or_default();
    let listed = ["mcpServers", "servers"].into_iter().filter_map(|key| settings[key].as_object());
    let server = |(name, entry): (&String, &Value)| {
        let is_proxied = Path::new(entry["command"].as_str()?).ends_with("vaultsudo");
        let mut words = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let given = words.find(|word| is_proxied && *word == "--name").and_then(|_| words.next());
        Some(Server { name: plain_name(given.unwrap_or(name)).ok()?, is_proxied })
    };
    listed.flatten().filter_map(server).collect()
}

fn remote(url: &str) -> Option<Remote> {
    let (host, port) = match url.split_once("://") {
        Some(("https", rest)) => address(rest, 443).map(|it| (it.0, Some(it.1)))?,
        Some((_, rest)) => (address(rest, 0)?.0, None),
        // As in `git@github.com:shop/web`.
        None => (address(url.split_once(':')?.0, 0)?.0, None),
    };
    Some(Remote { host, port })
}

fn database(url: &str) -> Option<Database> {
    let (scheme, rest) = url.split_once("://")?;
    let port = match scheme.split('+').next()? {
        "postgres" | "postgresql" => 5432,
        "mysql" | "mysql2" | "mariadb" => 3306,
        _ => return None,
    };
    let (host, port, path) = address(rest, port)?;
    Some(Database { host, port, name: plain_name(path).ok() })
}

/// The host, port and path in what follows a URL's scheme.
fn address(rest: &str, default: u16) -> Option<(String, u16, &str)> {
    // People do put an unescaped `/` or `@` in a password.
    let rest = rest.rsplit('@').next()?.split(['?', '#']).next()?;
    let (place, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
        None => (place, default),
    };
    let host = match host.to_lowercase() {
        host if ["127.0.0.1", "[::1]", "0.0.0.0"].contains(&host.as_str()) => "localhost".into(),
        host if host.parse::<std::net::Ipv4Addr>().is_ok() => host,
        host => vaultsudo_policy::host_name(&host)?,
    };
    Some((host, port, path))
}
