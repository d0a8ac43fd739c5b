//! `web`: becomes the server, or prints what signs in to it.

use std::os::unix::process::CommandExt;
use std::{env, process};

use anyhow::{Context, Result};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::web::{Settings, link};

use super::output::print;
use crate::daemon::{Call, mismatch};
use crate::outside;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    order: Option<Order>,
}

#[derive(clap::Subcommand)]
enum Order {
    /// Print another link that signs one browser in
    Link {
        /// For the origin in web.toml, not for this machine
        #[arg(long)]
        remote: bool,
    },
    /// Print the token for scripts, which lasts until the server ends
    Token,
}

pub fn obey(options: Options) -> Result<()> {
    // First, so that an attempt from inside a session is refused and recorded.
    let Reply::WebToken(token) = Call::new(&Command::WebToken { renew: false })?.reply()? else {
        return Err(mismatch());
    };
    let token = token.context("the page is not being served. Start it with `vaultsudo web`.");
    match options.order {
        None => serve(),
        Some(Order::Token) => print(&format!("{}\n", token?)),
        Some(Order::Link { remote }) => {
            let origins = Settings::load(&Layout::from_env())?.origins();
            let origin = origins.get(usize::from(remote));
            let origin = origin.context("web.toml names no origin. See docs/web.md.")?;
            print(&format!("{}\n", link(origin, &token?)))
        }
    }
}

fn serve() -> Result<()> {
    let mut command = program()?;
    let error = command.exec();
    Err(error).with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// `vaultsudo-web`, with the home folder in which its policy editor works.
pub fn program() -> Result<process::Command> {
    let program = env::current_exe().context("cannot find this program's folder")?;
    let mut command = outside::approver(program.with_file_name("vaultsudo-web"));
    command.envs(env::var_os("HOME").map(|home| ("HOME", home)));
    Ok(command)
}
