//! `trajectory` and `resume`.

use anyhow::Result;
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::sentinel::{Level, Reading, Signalled};
use vaultsudo_common::text::printable;

use super::output::{self, print};
use super::{Format, password};
use crate::daemon::Call;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    order: Option<Order>,
    #[command(flatten)]
    show: Show,
}

#[derive(clap::Subcommand)]
enum Order {
    /// Show scores, levels, violations and the latest signals (the default)
    Show(Show),
    /// Set a session's score to zero, on the record
    Reset { session: String },
}

#[derive(clap::Args)]
struct Show {
    /// Show only this session
    session: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn obey(options: Options) -> Result<()> {
    match options.order.unwrap_or(Order::Show(options.show)) {
        Order::Show(Show { session, format }) => {
            output::list(format, readings(session)?, describe, "No session is running.")
        }
        Order::Reset { session } => {
            let id = printable(&session);
            let _agent = password::offer(&format!("resetting the score of session {id}\n"));
            Call::new(&Command::ResetScore { session })?.done()?;
            print(&format!("reset the score of session {id}\n"))
        }
    }
}

pub fn resume(session: String) -> Result<()> {
    let id = printable(&session);
    let _agent = password::offer(&format!("resuming session {id}\n"));
    Call::new(&Command::Resume { session: session.clone() })?.done()?;
    print(&format!("resumed session {id}\n"))?;
    // It may have ended already.
    let reading = readings(Some(session)).ok().and_then(|mut all| all.next()?.ok());
    match reading.filter(|it| it.level >= Level::High) {
        Some(Reading { level, .. }) => print(&format!(
            "Its level is still {}. `vaultsudo trajectory reset {id}` lifts that.\n",
            level.as_str()
        )),
        None => Ok(()),
    }
}

fn readings(session: Option<String>) -> Result<impl Iterator<Item = Result<Reading>> + use<>> {
    Ok(Call::new(&Command::Trajectory { session })?.list(|reply| match reply {
        Reply::Reading(reading) => Some(reading),
        _ => None,
    }))
}

fn describe(reading: &Reading) -> String {
    let Reading { score, turn, violations, violation_limit, .. } = reading;
    let (id, level) = (printable(&reading.session), reading.level.as_str());
    let state = match reading.level {
        _ if reading.frozen => {
            format!("  FROZEN: `vaultsudo resume {id}` or `vaultsudo kill {id}`")
        }
        _ if reading.observe => "  only observing".into(),
        Level::Critical => "  what was allowed is refused".into(),
        Level::High => "  grants are suspended".into(),
        Level::Calm | Level::Elevated => String::new(),
    };
    let signal = |Signalled { signal, weight, turn, summary, .. }: &Signalled| {
        format!("  turn {turn}  +{weight:.1} {}: {}\n", signal.as_str(), printable(summary))
    };
    let signals: String = reading.signals.iter().map(signal).collect();
    format!(
        "{id}  {level}  score {score:.2}  turn {turn}  {violations} of {violation_limit} \
         violations{state}\n{signals}"
    )
}
