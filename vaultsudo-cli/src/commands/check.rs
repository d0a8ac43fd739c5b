//! `vaultsudo check`: the verdict on a tool call that comes as JSON.

mod alone;

use std::io::{self, BufRead, Read};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::Serialize;
use vaultsudo_common::Verdict;
use vaultsudo_common::request::Decision;
use vaultsudo_common::text::printable;
use vaultsudo_common::tool::{Category, Flag, Judgement, Name, Order, Report, Risk, Via};
use vaultsudo_tools::{Json, MAX_BYTES, classify};

use super::output;
use crate::run::timeout_ms;
use crate::tools::Desk;

/// How far past its own deadline the daemon may be before it counts as hung.
pub const GRACE: Duration = Duration::from_secs(3);
const SHAPE: &str = r#"write {"tool": NAME, "arguments": {...}}"#;
/// Outside a session.
pub const TIMEOUT_MS: u64 = 90_000;

#[derive(Args)]
pub struct Options {
    /// Say what would happen, and ask nobody
    #[arg(long)]
    dry_run: bool,
    /// Read a call from each line, and answer each with a line
    #[arg(long)]
    stream: bool,
    /// How long a call waits for an answer [default: the session's timeout, or 90s]
    #[arg(long, value_name = "TIME", value_parser = timeout_ms)]
    timeout: Option<u64>,
    /// Outside a session, allow only this scope's tools
    #[arg(long, value_name = "NAME")]
    scope: Option<String>,
}

#[derive(Default, Serialize)]
struct Answer {
    verdict: &'static str,
    rule: String,
    reason: String,
    outcome: Option<&'static str>,
    message: String,
    tool: Option<Name>,
    category: Option<Category>,
    risk: Option<Risk>,
    flags: Vec<Flag>,
}

enum Input {
    Call(Name, Json),
    Failure(Name),
}

struct Checker {
    options: Options,
    desk: Option<Desk>,
}

pub fn run(options: Options) -> Result<()> {
    if let Some(name) = &options.scope {
        super::scope::check_here(name)?;
    }
    let mut checker = Checker { options, desk: None };
    if checker.options.stream {
        return checker.stream();
    }
    let (line, refusal) = checker.answer(read_all(io::stdin()))?;
    let printed = output::print(&line);
    // A reader that has gone must not turn a refusal into a success.
    refusal.map_or(printed, |message| Err(anyhow!(message)))
}

/// Stops one byte past the limit.
pub fn read_all(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read the call")?;
    Ok(bytes)
}

impl Checker {
    fn stream(&mut self) -> Result<()> {
        let mut input = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            if input.by_ref().take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            if line.len() > MAX_BYTES && !line.ends_with(b"\n") {
                input.skip_until(b'\n')?;
            }
            if !is_blank(&line) {
                output::print(&self.answer(Ok(line))?.0)?;
            }
        }
    }

    /// The line to print, and why the call may not run.
    fn answer(&mut self, bytes: Result<Vec<u8>>) -> Result<(String, Option<String>)> {
        let answer = match bytes.and_then(|bytes| parse(&bytes)) {
            Ok(Input::Call(name, arguments)) => self.check(name, &arguments),
            Ok(Input::Failure(name)) => match self.report(name) {
                Ok(()) => return Ok(("{\"reported\":true}\n".into(), None)),
                Err(error) => Answer::failure("unavailable", &error),
            },
            Err(error) => Answer::failure("bad-input", &error),
        };
        let refusal = (answer.verdict != "allow").then(|| answer.message.clone());
        Ok((output::json(&answer)? + "\n", refusal))
    }

    fn check(&mut self, name: Name, arguments: &Json) -> Answer {
        let Options { dry_run, timeout, .. } = self.options;
        let desk = match self.desk() {
            Ok(desk) => desk,
            Err(_) if dry_run && alone::is_daemon_down() => {
                let answer = alone::check(name, arguments, self.options.scope.as_deref());
                return answer.unwrap_or_else(|error| Answer::failure("unavailable", &error));
            }
            Err(error) => return Answer::failure("unavailable", &error),
        };
        let call = match classify(name, arguments, Via::Check, &desk.context) {
            Ok(call) => Box::new(call),
            Err(error) => return Answer::failure("bad-input", &error.into()),
        };
        let (tool, flags) = (Some(call.name.clone()), call.flags.clone());
        let patience_ms = timeout.or((!desk.context.in_session).then_some(TIMEOUT_MS));
        let order = if dry_run { Order::DryRun(call) } else { Order::Call { call, patience_ms } };
        match desk.ask(&order) {
            Ok(judgement) => Answer { tool, flags, ..Answer::of(judgement) },
            Err(error) => {
                self.desk = None;
                Answer::failure("unavailable", &error)
            }
        }
    }

    fn report(&mut self, name: Name) -> Result<()> {
        ensure!(!self.options.dry_run, "a dry run reports nothing");
        self.desk()?.report(Report { name, failed: true, bytes: 0, flags: Vec::new() })
    }

    /// Connects again if the daemon has hung up, as it does when it restarts.
    fn desk(&mut self) -> Result<&Desk> {
        let is_quiet = |desk: &Desk| {
            poll(&mut [PollFd::new(desk, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
        };
        let desk = match self.desk.take().filter(is_quiet) {
            Some(desk) => desk,
            None => open(self.options.scope.clone(), self.options.timeout)?,
        };
        Ok(self.desk.insert(desk))
    }
}

/// A daemon that has hung never says hello, and never ends a hold.
pub fn open(scope: Option<String>, timeout: Option<u64>) -> Result<Desk> {
    let patience = Duration::from_millis(timeout.unwrap_or(TIMEOUT_MS)).saturating_add(GRACE);
    let (opened, desk) = mpsc::channel();
    std::thread::Builder::new().spawn(move || _ = opened.send(Desk::open(scope)))?;
    let desk = desk.recv_timeout(patience).context("the daemon has stopped answering")??;
    if timeout.is_some() || !desk.context.in_session {
        set_socket_timeout(&desk, Timeout::Recv, Some(patience))?;
    }
    Ok(desk)
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii().is_empty()
}

fn parse(bytes: &[u8]) -> Result<Input> {
    ensure!(!is_blank(bytes), "there is no call on standard input; {SHAPE}");
    let Json::Object(mut members) = Json::parse(bytes)? else {
        bail!("that is no object; {SHAPE}")
    };
    let Some(Json::Text(name)) = members.remove("tool") else {
        bail!("`tool` must be a name; {SHAPE}")
    };
    let name = Name::parse(&name).map_err(anyhow::Error::msg)?;
    let (arguments, failed) = (members.remove("arguments"), members.remove("failed"));
    // Arguments under a misspelt key would go unjudged.
    if let Some(key) = members.keys().next() {
        bail!("unknown key `{key:.40}`; {SHAPE}");
    }
    match (arguments.unwrap_or(Json::Null), failed) {
        (Json::Null, Some(Json::Bool(true))) => Ok(Input::Failure(name)),
        (_, Some(_)) => bail!(r#"to report a failure, write {{"tool": NAME, "failed": true}}"#),
        (arguments @ (Json::Null | Json::Object(_)), None) => Ok(Input::Call(name, arguments)),
        (_, None) => bail!("`arguments` must be an object; {SHAPE}"),
    }
}

impl Answer {
    fn of(judgement: Judgement) -> Self {
        let verdict = match (&judgement.decision, judgement.verdict) {
            _ if judgement.may_run() => "allow",
            (_, Verdict::Never) => "never",
            (None, _) => "ask",
            (Some(_), _) => "deny",
        };
        let Judgement { rule, decision, message, class, .. } = judgement;
        let ((category, risk), outcome) = (class.unzip(), decision.as_ref().map(Decision::as_str));
        Self {
            verdict,
            rule: rule.name,
            reason: rule.reason,
            outcome,
            message,
            category,
            risk,
            ..Self::default()
        }
    }

    fn failure(rule: &str, error: &anyhow::Error) -> Self {
        let reason = printable(&format!("{error:#}"));
        let message = format!("the call may not run: {reason}");
        Self { verdict: "deny", rule: rule.into(), reason, message, ..Self::default() }
    }
}
