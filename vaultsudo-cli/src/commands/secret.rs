//! `secret`: keys that your sessions use and never hold.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Error, Result, ensure};
use clap::Subcommand;
use rustix::termios::{self, LocalModes, OptionalActions};
use vaultsudo_common::broker::{self, Secret, Stored, VALUE_BYTES, Value};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;
use vaultsudo_policy::Bound;
use vaultsudo_policy::tokens::Token;

use super::{Format, output};
use crate::daemon::Call;

/// Leaves room for a byte order mark and blank lines, and still shows that a value is too long.
const INPUT_BYTES: u64 = 2 * *VALUE_BYTES.end() as u64;

#[derive(Subcommand)]
pub enum Order {
    /// Store a secret, read from standard input. Sessions get a stand-in in the variable NAME
    Add {
        name: String,
        /// A host that may get it, or an `http` entry such as 'GET,POST api.example.com/v1/**'
        /// [default for a well-known variable: its vendor's hosts]
        #[arg(long, value_name = "ENTRY")]
        to: Vec<String>,
        /// A query parameter in which those hosts take it, with any method
        /// [default: its vendor's, or else the usual names in GET and HEAD]
        #[arg(long, value_name = "NAME")]
        query: Vec<String>,
    },
    /// List your secrets, without their values
    List(Format),
    /// Delete a secret
    Remove { name: String },
}

pub fn obey(order: Order) -> Result<()> {
    match order {
        Order::Add { name, to, query } => add(name, to, query),
        Order::List(format) => {
            let secrets = Call::new(&Command::Secrets)?.list(|reply| match reply {
                Reply::Secret(stored) => Some(stored),
                _ => None,
            });
            output::list(format, secrets, describe, "You have stored no secrets.")
        }
        Order::Remove { name } => {
            Call::new(&Command::RemoveSecret { name })?.done()?;
            output::print("Removed, from running sessions too.\n")
        }
    }
}

fn add(name: String, to: Vec<String>, query: Vec<String>) -> Result<()> {
    ensure!(
        broker::is_name(&name),
        "a secret is named as a variable is, such as SHOP_API_KEY. Give its value on standard input."
    );
    let usual = Token::named(&name).map(Token::binding);
    let mut binding = usual.unwrap_or_default();
    if !query.is_empty() {
        binding.query = Some(query);
    }
    if !to.is_empty() {
        let whole = |it: String| if it.trim().contains(' ') { it } else { format!("* {it}") };
        binding.to = to.into_iter().map(whole).collect();
    }
    ensure!(!binding.to.is_empty(), "say which host may get {name}, as in `--to api.example.com`");
    Bound::parse(&binding.to).map_err(|cause| Error::msg(printable(&cause)))?;

    let input = read(&name).context("cannot read the secret")?;
    let word = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&input).trim_ascii();
    let value = Value::parse(word).map_err(Error::msg).context("nothing was stored")?;
    let stored = format!("New sessions get a stand-in in {name}, for {}.", binding.to.join("; "));
    Call::new(&Command::AddSecret { name, secret: Secret { value, binding } })?.done()?;
    output::print(&(printable(&stored) + "\n"))
}

/// A terminal gives one line, which it does not show.
fn read(name: &str) -> io::Result<Vec<u8>> {
    let (stdin, mut input) = (io::stdin(), Vec::new());
    let mut limited = stdin.lock().take(INPUT_BYTES);
    if !stdin.is_terminal() {
        return limited.read_to_end(&mut input).map(|_| input);
    }
    let usual = termios::tcgetattr(&stdin)?;
    let mut quiet = usual.clone();
    quiet.local_modes = (usual.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    termios::tcsetattr(&stdin, OptionalActions::Flush, &quiet)?;
    let _ = write!(io::stderr(), "Value of {name}: ");
    let read = limited.read_until(b'\n', &mut input);
    // The rest of a paste must not reach the shell.
    termios::tcsetattr(&stdin, OptionalActions::Flush, &usual)?;
    read.map(|_| input)
}

fn describe(Stored { name, binding, stand_in }: &Stored) -> String {
    let fault = stand_in.as_ref().err().map(|cause| format!("not in use: {cause}. Add it again."));
    let query = binding.query.iter().flatten().map(|name| format!("also as ?{name}="));
    let lines = binding.to.iter().cloned().chain(query).chain(fault);
    let lines = lines.map(|line| format!("  {}\n", printable(&line)));
    format!("{}\n{}", printable(name), lines.collect::<String>())
}
