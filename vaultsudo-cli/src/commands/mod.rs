//! `vaultsudo`: see and answer requests, and look after sessions and the chain.

mod alert;
mod anchor;
mod approver;
mod audit;
pub(crate) mod browse;
mod check;
mod demo;
mod doctor;
mod drill;
mod grants;
mod hook;
mod init;
mod manual;
mod mcp;
mod output;
mod password;
mod policy;
mod quote;
mod requests;
mod salt;
pub(crate) mod scope;
mod secret;
mod sessions;
mod trajectory;
pub(crate) mod undo;
mod watch;
mod web;
mod why;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};
use vaultsudo_common::Digest;
use vaultsudo_common::layout::OPENER;
use vaultsudo_policy::elevation::is_door;

pub use self::manual::command_lines;

/// See and answer what agents under vaultsudo-run ask to do.
#[derive(Parser)]
#[command(name = "vaultsudo", version)]
enum Order {
    /// List the open requests
    Pending(Format),
    /// Show one open request in full
    Show {
        id: String,
        #[command(flatten)]
        format: Format,
    },
    /// Follow the requests as they open, and answer them
    Watch(Format),
    /// Let a held call go ahead: once, or with a grant for what the request offers
    Approve(Approval),
    /// Make a held call fail
    Deny {
        id: String,
        /// Tell the agent why, or what to do instead
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// List the grants in force
    Grants(Format),
    /// End a grant at once
    Revoke { id: String },
    /// Explain the latest refusals and holds, and what to do next
    Why(Format),
    /// List the running sessions
    Sessions(Format),
    /// End a session and every process in it
    Kill { session: String },
    /// Let a frozen session go on
    Resume { session: String },
    /// Show how the sentinel rates each session, or reset a score
    Trajectory(trajectory::Options),
    /// Get the verdict on a tool call, given as JSON on standard input
    Check(check::Options),
    /// The same as an agent's hook, which blocks the call on any failure
    Hook(hook::Options),
    /// Run an MCP server and judge its tool calls, or serve the audit log as one
    Mcp(mcp::Options),
    /// Write a first policy, from a few questions
    Init(init::Options),
    /// List the task scopes, or change a running session's
    Scope(scope::Options),
    /// Serve the page that shows and answers all of this, until Ctrl-C
    Web(web::Options),
    /// Show what a session changed
    Diff(undo::Diff),
    /// Take a session's changes back
    Undo(undo::Undo),
    /// Mark a point that `undo --to` can go back to, or list them
    Checkpoint(undo::Checkpoint),
    /// Watch a scripted agent meet real enforcement, in a scratch folder. Needs root
    Demo(demo::Options),
    /// Check the installation, with a real hold and release
    Doctor(Format),
    /// Check, explain, extend or trust the rules
    #[command(subcommand)]
    Policy(policy::Order),
    /// Register the people who approve by passkey
    #[command(subcommand)]
    Approver(approver::Order),
    /// Try the receivers of alerts
    #[command(subcommand)]
    Alert(alert::Order),
    /// Store keys that your sessions use and never hold
    #[command(subcommand)]
    Secret(secret::Order),
    /// Read, check, export or prune the signed chain of decisions
    #[command(subcommand)]
    Audit(audit::Order),
    /// Print the salt and the commitment of a redacted text, given on standard input
    Salt { session: String },
    /// Write the man pages and shell completions beneath a folder such as ~/.local/share
    Manual { folder: PathBuf },
    /// The agent's part in `doctor`
    #[command(subcommand, hide = true)]
    Drill(drill::Part),
}

#[derive(Parser)]
struct Approval {
    id: String,
    /// Approve only if the action has this SHA-256, as `show` prints it
    #[arg(long)]
    hash: Option<Digest>,
    #[command(flatten)]
    widening: grants::Widening,
}

impl Approval {
    fn give(self) -> Result<()> {
        requests::approve(self.id, self.hash, self.widening.reach())
    }
}

#[derive(Args, Clone, Copy)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main() -> ExitCode {
    let name = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if let Some(door) =
        name.file_name().and_then(|it| it.to_str()).filter(|it| is_door(it.as_bytes()))
    {
        crate::run::elevate::main(door);
    }
    status(if name.ends_with(OPENER) { browse::run() } else { obey(Order::parse()) })
}

/// `vaultsudo approve` alone, so that `vaultsudo-run` need not carry the other commands.
pub fn approve() -> ExitCode {
    status(Approval::parse_from(std::env::args_os().skip(1)).give())
}

fn status(result: Result<()>) -> ExitCode {
    match result {
        Err(error) if !error.is::<output::Closed>() => {
            let _ = writeln!(io::stderr(), "vaultsudo: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn obey(order: Order) -> Result<()> {
    match order {
        Order::Pending(format) => requests::pending(format),
        Order::Show { id, format } => requests::show(&id, format),
        Order::Watch(format) => watch::run(format),
        Order::Approve(approval) => approval.give(),
        Order::Deny { id, note } => requests::deny(id, note),
        Order::Grants(format) => grants::list(format),
        Order::Revoke { id } => grants::revoke(id),
        Order::Why(format) => why::list(format),
        Order::Sessions(format) => sessions::list(format),
        Order::Kill { session } => sessions::kill(session),
        Order::Resume { session } => trajectory::resume(session),
        Order::Trajectory(options) => trajectory::obey(options),
        Order::Check(options) => check::run(options),
        Order::Hook(options) => hook::run(options),
        Order::Mcp(options) => mcp::run(options),
        Order::Init(options) => init::run(&options),
        Order::Scope(options) => scope::run(options),
        Order::Web(options) => web::obey(options),
        Order::Diff(order) => order.run(),
        Order::Undo(order) => order.run(),
        Order::Checkpoint(order) => order.run(),
        Order::Demo(options) => demo::run(&options),
        Order::Doctor(format) => doctor::run(format),
        Order::Policy(order) => policy::obey(order),
        Order::Approver(order) => approver::obey(order),
        Order::Alert(order) => alert::obey(order),
        Order::Secret(order) => secret::obey(order),
        Order::Audit(order) => audit::obey(order),
        Order::Salt { session } => salt::run(&session),
        Order::Manual { folder } => manual::write(&folder),
        Order::Drill(part) => part.play(),
    }
}
