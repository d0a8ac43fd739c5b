//! Only a session's supervisor can take a checkpoint. Inside, a trapped call reaches it, and
//! outside a socket in the store.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use vaultsudo_common::client::{Command, Reply};
use vaultsudo_common::text::printable;
use vaultsudo_common::undo::{Answer, CHECKPOINT_FILE, Taken};
use vaultsudo_common::{Bytes, wire};

use super::listing::count;
use super::{Here, find, store, unusable};
use crate::commands::Format;
use crate::commands::output::{self, print};
use crate::daemon::Call;

const MAX_LABEL: usize = 200;

#[derive(Args)]
pub struct Checkpoint {
    /// [default: the one that this runs in, or else the latest in this workspace]
    session: Option<String>,
    /// What to list it as
    #[arg(long, short = 'm', value_name = "TEXT", default_value = "on request")]
    label: String,
    /// List the session's checkpoints, and take none
    #[arg(long, conflicts_with = "label")]
    list: bool,
    #[command(flatten)]
    format: Format,
}

impl Checkpoint {
    pub fn run(self) -> Result<()> {
        if self.list {
            return self.list();
        }
        ensure!(self.label.len() <= MAX_LABEL, "a label can have {MAX_LABEL} bytes. Shorten it.");
        let inside = OpenOptions::new()
            .read(true)
            .write(true)
            .open(format!("{CHECKPOINT_FILE}{}", self.label));
        let answer: Answer = match inside {
            Ok(file) => serde_json::from_reader(file)?,
            Err(error) if error.kind() == ErrorKind::NotFound => self.order_from_outside()?,
            Err(error) => bail!("cannot reach the session's supervisor: {error}"),
        };
        let taken =
            answer.map_err(|cause| anyhow!("no checkpoint was taken: {}", printable(&cause)))?;
        let Taken { number, missed } = taken;
        print(&match self.format.json {
            true => format!("{}\n", output::json(&taken)?),
            false => {
                format!("Checkpoint {number}. `vaultsudo undo --to {number}` goes back to it.\n")
            }
        })?;
        ensure!(
            missed == 0,
            "it lacks {} open for writing, which could not be copied. The undo store may be full.",
            count(missed, "file")
        );
        Ok(())
    }

    fn order_from_outside(&self) -> Result<Answer> {
        let pick = |reply| if let Reply::Session(it) = reply { Some(it.session) } else { None };
        let running: Vec<_> = Call::new(&Command::Sessions)?.list(pick).collect::<Result<_>>()?;
        let here = self.session.is_none().then(Here::find).transpose()?;
        let mut own = running.iter().filter(|it| it.uid == rustix::process::geteuid().as_raw());
        let session = own.rfind(|it| match &here {
            Some(here) => here.is_in(it.workspace.as_ref()),
            None => Some(&it.id) == self.session.as_ref(),
        });
        let session = session.with_context(|| {
            let which = self
                .session
                .as_deref()
                .map_or("here".into(), |id| format!("as {}", Bytes::from(id)));
            format!("no session of yours is running {which}. `vaultsudo sessions` lists them.")
        })?;
        // A session that has changed nothing is still at its start.
        let Some(record) = store().record(&session.id) else {
            return Ok(Ok(Taken { number: 0, missed: 0 }));
        };
        let exchange = wire::connect(&record.socket()).and_then(|supervisor| {
            wire::send(&supervisor, &self.label, &[])?;
            wire::receive(&supervisor)
        });
        exchange.context("cannot reach the session's supervisor")
    }

    fn list(&self) -> Result<()> {
        let record = find(self.session.as_deref(), true)?;
        let all = record.checkpoints().map_err(|error| unusable(&record, &error))?;
        let described = all.into_iter().map(|it| {
            let seconds = Duration::from_secs(u32::try_from(it.time.seconds).unwrap_or(0).into());
            let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + seconds);
            Ok(json!({"number": it.number, "time": time.to_string(), "label": it.label}))
        });
        let line = |it: &Value| {
            let [time, label] = ["time", "label"].map(|key| it[key].as_str().unwrap_or_default());
            format!("{:>4}  {time}  {}\n", it["number"].to_string(), printable(label))
        };
        output::list(self.format, described, line, "")
    }
}
