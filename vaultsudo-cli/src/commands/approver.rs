//! `approver`: the people who answer by passkey or through an OpenID provider.

use anyhow::{Context, Result};
use clap::Subcommand;
use nix::unistd::User;
use vaultsudo_common::approver::{self, Registered, Remit, Response};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;

use super::{Format, output, password};
use crate::daemon::{Call, mismatch};

#[derive(Subcommand)]
pub enum Order {
    /// Register an approver, and print a link that enrols one passkey. With no options, print
    /// another link for one who is registered
    Add {
        name: String,
        /// A user, by name or uid, whose requests they may answer
        #[arg(long = "for", value_name = "USER", value_delimiter = ',')]
        users: Vec<String>,
        /// Let them approve what lends another user's rights, such as `sudo`
        #[arg(long, requires = "users")]
        administrator: bool,
        /// Their `sub` at the OpenID provider, for CIBA
        #[arg(long, requires = "users")]
        subject: Option<String>,
        /// Their user name there, if the provider does not find them by their `sub`
        #[arg(long, requires = "subject")]
        login: Option<String>,
    },
    /// Try the OpenID provider, and disturb nobody
    Probe,
    /// List the approvers and their passkeys
    List(Format),
    /// End an approver's sign-ins and grants, and refuse them until they are resumed
    Suspend { name: String },
    /// Let a suspended approver answer again
    Resume { name: String },
    /// End an approver's sign-ins and grants, and forget their passkeys
    Remove { name: String },
}

pub fn obey(order: Order) -> Result<()> {
    const ENDED: &str = "Their sign-ins, and the grants that they made, have ended.";
    let (order, done) = match order {
        Order::List(format) => {
            let Response::Listed(all) = send(approver::Order::List)? else {
                return Err(mismatch());
            };
            return output::list(
                format,
                all.into_iter().map(Ok),
                describe,
                "There is no approver.",
            );
        }
        Order::Probe => {
            let Response::Probed(finding) = send(approver::Order::Probe)? else {
                return Err(mismatch());
            };
            return output::print(&format!("{finding}\n"));
        }
        Order::Add { name, users, administrator, subject, login } => {
            let users: Vec<_> = users.iter().map(|user| uid(user)).collect::<Result<_>>()?;
            let remit =
                (!users.is_empty()).then_some(Remit { users, administrator, subject, login });
            (approver::Order::Add { name, remit }, String::new())
        }
        Order::Suspend { name } => {
            (approver::Order::Suspend { name }, format!("Suspended. {ENDED}"))
        }
        Order::Resume { name } => (approver::Order::Resume { name }, "Resumed.".into()),
        Order::Remove { name } => (approver::Order::Remove { name }, format!("Removed. {ENDED}")),
    };
    let _agent = password::offer("changing the approvers takes an administrator\n");
    match send(order)? {
        Response::Done => output::print(&format!("{done}\n")),
        Response::Invited { links, minutes } => output::print(&format!(
            "With `vaultsudo web` running, have the approver open this within {minutes} minutes. It \
             enrols one passkey, for whoever opens it first, which then works at that address.\n\n  \
             {}\n",
            links.join("\n  ")
        )),
        _ => Err(mismatch()),
    }
}

fn send(order: approver::Order) -> Result<Response> {
    match Call::new(&Command::Approvers(Box::new(order)))?.reply()? {
        Reply::Approvers(response) => Ok(response),
        _ => Err(mismatch()),
    }
}

fn uid(user: &str) -> Result<u32> {
    let named = User::from_name(user).ok().flatten().map(|user| user.uid.as_raw());
    named.or(user.parse().ok()).with_context(|| {
        format!("there is no user {}. Give a login name or a uid.", printable(user))
    })
}

fn describe(Registered { name, remit, suspended, credentials }: &Registered) -> String {
    let state = if *suspended { "suspended" } else { "active" };
    let mut lines = vec![format!("{name}  {state}, {remit}")];
    lines.extend(credentials.iter().map(|credential| format!("  {credential}")));
    lines.extend(credentials.is_empty().then(|| "  no passkey is enrolled".into()));
    lines.iter().map(|line| printable(line) + "\n").collect()
}
