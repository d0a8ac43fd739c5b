//! `policy explain`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ArgGroup;
use serde::Serialize;
use vaultsudo_common::action::{Opening, Target};
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::disk::Local;
use vaultsudo_common::grant::Grant;
use vaultsudo_common::http::{Request, Transport};
use vaultsudo_common::request::Question;
use vaultsudo_common::rule::{Guard, Origin};
use vaultsudo_common::session::SCRATCH;
use vaultsudo_common::text::{command_line, printable, short_path};
use vaultsudo_common::{Action, Bytes, Verdict};
use vaultsudo_policy::shelf::route;
use vaultsudo_policy::{Policy, Ruling, host_name, rider, scope, stack};

use super::operands::{Use, uses};
use super::{Here, base, cwd, in_force, resolve};
use crate::commands::{Format, grants, output};
use crate::run::{elevate, profile};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).multiple(true))]
pub struct Options {
    /// A file to change
    #[arg(long, value_name = "PATH", group = "subject")]
    write: Vec<PathBuf>,
    /// A file to read
    #[arg(long, value_name = "PATH", group = "subject")]
    read: Vec<PathBuf>,
    /// A host, an address, or unix:PATH
    #[arg(long, value_name = "HOST:PORT", group = "subject")]
    connect: Vec<String>,
    /// An HTTP request, apart from its connection
    #[arg(long, value_name = "METHOD URL", group = "subject")]
    request: Vec<String>,
    /// The session's profile [default: chosen from the command's name]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    format: Format,
    /// A program and its arguments
    #[arg(trailing_var_arg = true, group = "subject")]
    command: Vec<OsString>,
}

/// The verdict on one thing that would be done.
#[derive(Clone, Serialize)]
struct Step {
    verdict: Verdict,
    rule: String,
    reason: String,
    action: String,
    origin: Option<Origin>,
    /// The change asks only if this guard finds something.
    guard: Option<Guard>,
    /// The `--always` grant that answers the rule's question.
    grant: Option<String>,
    demands: Vec<Demanded>,
}

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    strictest: Step,
    steps: Vec<Step>,
    untrusted_rules: usize,
    /// False if the daemon, which holds the grants, did not answer.
    knows_grants: bool,
}

pub fn run(options: Options) -> Result<()> {
    let argv: Vec<Bytes> = options.command.into_iter().map(Bytes::from).collect();
    let places = options.here.places()?;
    let profile = profile::choose(options.profile.as_deref(), &argv)?;
    let (policy, lower) = in_force(&places, profile.as_ref())?;
    let grants = places.workspace.as_ref().map_or(Ok(Vec::new()), grants::lasting);
    let (knows_grants, grants) = (grants.is_ok(), grants.unwrap_or_default());
    let written = match grants.is_empty() {
        true => None,
        false => Some(Policy::new(&stack(&base()?, profile.as_ref(), &lower), &places, resolve)?),
    };
    let judge =
        Judge { policy: &policy, written, grants, home: places.home.as_path(), cwd: cwd()? };

    let mut steps = Vec::from_iter(judge.command(&argv));
    let files = uses(&argv, |path| judge.absolute(path).is_dir());
    let place = files.iter().find(|(how, _)| *how == Use::Place).map(|(_, path)| path.clone());
    let files = files.into_iter().chain(options.read.into_iter().map(|path| (Use::Read, path)));
    let files = files.chain(options.write.into_iter().map(|path| (Use::Write, path)));
    steps.extend(files.map(|(how, path)| judge.file(how, &path, place.as_deref())));
    for to in &options.connect {
        let wrong = || format!("cannot read --connect {}; write HOST:PORT", printable(to));
        steps.push(judge.action(&judge.connection(to).with_context(wrong)?));
    }

    for text in &options.request {
        let wrong = || format!("cannot read --request {}; write 'METHOD URL'", printable(text));
        steps.push(judge.request(super::request::parse(text).with_context(wrong)?));
    }

    // Of equals this is the last, and an operand says more than the program does.
    let strictest = steps.iter().max_by_key(|step| step.verdict).context("name a command")?.clone();
    let explanation =
        Explanation { strictest, steps, untrusted_rules: lower.untrusted, knows_grants };
    output::print(&match options.format.json {
        true => output::json(&explanation)? + "\n",
        false => explanation.text(),
    })
}

struct Judge<'a> {
    policy: &'a Policy,
    /// Grants are bound to the rules as written, without what their guarded links lead to.
    written: Option<Policy>,
    grants: Vec<Grant>,
    home: &'a Path,
    cwd: PathBuf,
}

impl Judge<'_> {
    fn action(&self, action: &Action) -> Step {
        self.step(self.policy.judge(action), action.clone(), action.describe(self.home))
    }

    /// The ruling, unless a grant would answer its question.
    fn step(&self, ruling: Ruling, action: Action, wish: String) -> Step {
        let question = Question::new(action, ruling.citation(), Vec::new());
        let answers = |grant: &&Grant| {
            self.written.as_ref().is_some_and(|policy| scope::answers(grant, &question, policy))
        };
        let mut step = Step::of(ruling, wish);
        if ruling.verdict == Verdict::Ask {
            step.demands = self.policy.demands_on(&question);
        }
        match self.grants.iter().find(answers).filter(|_| ruling.verdict == Verdict::Ask) {
            Some(grant) => {
                Step { verdict: Verdict::Allow, guard: None, grant: Some(grant.id.clone()), ..step }
            }
            None => step,
        }
    }

    fn command(&self, argv: &[Bytes]) -> Option<Step> {
        let name = argv.first()?;
        let folders = env::var_os("PATH").unwrap_or_default();
        let called = match name.0.contains(&b'/') {
            true => Some(self.absolute(name.as_path())),
            false => {
                env::split_paths(&folders).map(|it| it.join(name.as_path())).find(|it| it.is_file())
            }
        };
        // A program that is not installed is judged by its name.
        let called = called.unwrap_or_else(|| name.as_path().into());
        let argv_as_called = [&[called.as_path().into()], &argv[1..]].concat();
        if let Some(command) = elevate::foresee(argv_as_called, self.home, &self.cwd) {
            let wish = format!("run {} {}", command_line(&command.argv), command.rights.describe());
            let action = Action::Elevate { command: Box::new(command) };
            return Some(self.step(self.policy.judge(&action), action, wish));
        }
        let program =
            target(&resolve(&called).filter(|_| called.is_absolute()).unwrap_or(called.clone()));
        let (names, cwd) = (vec![called.into(), name.clone()], self.cwd.clone().into());
        let mut run = Action::Run { program, names, argv: argv.into(), cwd, rider: None };
        if self.policy.judge(&run).verdict == Verdict::Ask {
            rider::attach(&mut run, &Local);
        }
        Some(self.action(&run))
    }

    /// `place` is where a move leads.
    fn file(&self, how: Use, typed: &Path, place: Option<&Path>) -> Step {
        let path = self.real(typed, matches!(how, Use::Read | Use::Write));
        let cursor = self.policy.cursor(&path);
        let name = short_path(&path.as_path().into(), self.home);
        let free = |rule, reason, action| Step::own(Verdict::Allow, rule, reason, action);
        match how {
            Use::Read if cursor.is_hidden() => {
                Step::of(cursor.write(false), format!("read {name}"))
            }
            Use::Read => {
                free("any-file", "what is not hidden is read freely", format!("read {name}"))
            }
            Use::Write if path == Path::new("/dev/null") => {
                free("own-device", "a session has its own /dev", format!("change {name}"))
            }
            Use::Write | Use::Place => {
                let write = Action::Write { file: target(&path), how: Opening::Modify, mode: None };
                self.step(cursor.write(is_new_scratch(&path)), write, format!("change {name}"))
            }
            Use::Delete | Use::DeleteTree | Use::Move => {
                let verb = if how == Use::Move { "move" } else { "delete" };
                let ruling = self.policy.judge(&Action::Delete { file: target(&path) });
                let file = target(&path);
                let action = match (how, place) {
                    (Use::Move, Some(to)) => {
                        let to = target(&self.real(to, false));
                        Action::Rename { from: file, to, exchange: false, content: None }
                    }
                    (Use::DeleteTree, _) if path.is_dir() => Action::DeleteTree { file },
                    _ => Action::Delete { file },
                };
                let step = self.step(ruling, action, format!("{verb} {name}"));
                let is_history = |git: &Path| git.ends_with(".git") && git.join("objects").is_dir();
                let wipes = how == Use::DeleteTree && is_history(&path.join(".git"));
                if step.verdict != Verdict::Never && (wipes || is_history(&path)) {
                    let reason = "this repository is older than the session";
                    return Step::own(Verdict::Never, "git-history", reason, step.action);
                }
                step
            }
        }
    }

    fn request(&self, request: Request) -> Step {
        let Request { host, port, transport, .. } = &request;
        let is_judged =
            *transport == Transport::Plain || self.policy.inspects(host, *port, *transport);
        let step = self.action(&Action::Http { request: request.into() });
        match is_judged {
            true => step,
            false => Step::own(
                Verdict::Allow,
                "not-inspected",
                "no `http` rule names this host",
                step.action,
            ),
        }
    }

    fn connection(&self, text: &str) -> Option<Action> {
        if let Some(socket) = text.strip_prefix("unix:") {
            return Some(match socket.strip_prefix('@') {
                Some(name) => Action::ConnectAbstract { name: name.into() },
                None => Action::ConnectUnix { socket: target(&self.real(socket.as_ref(), true)) },
            });
        }
        if let Ok(to) = text.parse() {
            return Some(Action::Connect { to });
        }
        let (host, port) = text.rsplit_once(':')?;
        let port = port.parse().ok()?;
        Some(match host {
            "listen" => Action::Listen { port },
            _ => Action::ConnectHost { host: host_name(host)?, port },
        })
    }

    /// A `~` that no shell has expanded still means the home folder.
    fn absolute(&self, typed: &Path) -> PathBuf {
        typed.strip_prefix("~").map_or_else(|_| self.cwd.join(typed), |rest| self.home.join(rest))
    }

    /// The path that a session would judge. It need not exist.
    fn real(&self, typed: &Path, follow: bool) -> PathBuf {
        let path = self.absolute(typed);
        let end = |path| route(&Local, path).pop().expect("a route has an end");
        match path.parent().zip(path.file_name()) {
            Some((folder, name)) if !follow => end(folder).join(name),
            _ => end(&path),
        }
    }
}

/// What a session makes in a shared temporary folder is its own.
fn is_new_scratch(path: &Path) -> bool {
    let is_shared = |folder: &Path| SCRATCH.map(Path::new).contains(&folder);
    let top = path.ancestors().find(|it| it.parent().is_some_and(is_shared));
    top.is_some_and(|top| top.symlink_metadata().is_err())
}

fn target(path: &Path) -> Target {
    Target { path: path.into(), folder: None, object: None }
}

impl Step {
    fn of(ruling: Ruling, action: String) -> Self {
        let Ruling { verdict, rule, guard } = ruling;
        let origin = rule.origin.clone();
        Self { origin, guard, ..Self::own(verdict, &rule.name, &rule.reason, action) }
    }

    /// For what a session decides without a rule.
    fn own(verdict: Verdict, rule: &str, reason: &str, action: String) -> Self {
        Self {
            verdict,
            rule: rule.into(),
            reason: reason.into(),
            action,
            origin: None,
            guard: None,
            grant: None,
            demands: Vec::new(),
        }
    }

    fn text(&self) -> String {
        let Self { verdict, rule, reason, action, origin, guard, grant, demands } = self;
        let verdict = format!("{verdict:?}").to_lowercase();
        let rule = if reason.is_empty() { rule.clone() } else { format!("{rule}: {reason}") };
        let origin = origin.as_ref().map_or("VaultSudo itself".into(), Origin::to_string);
        let mut text =
            format!("{verdict:6} {action}\n  rule {}\n  from {origin}\n", printable(&rule));
        for demanded in demands {
            text += &format!("  note an approval needs {demanded}\n");
        }
        if let Some(grant) = grant {
            text += &format!("  note the rule asks, and grant {} answers it\n", printable(grant));
        }
        if guard.is_some() {
            text += "  note this file is guarded, so its new content decides whether it asks\n";
        }
        text
    }
}

impl Explanation {
    fn text(&self) -> String {
        let others = self.steps.iter().filter(|step| step.action != self.strictest.action);
        let mut text: String =
            [&self.strictest].into_iter().chain(others).map(Step::text).collect();
        if !self.knows_grants && self.strictest.verdict == Verdict::Ask {
            text += "The daemon did not answer, so no --always grant is counted.\n";
        }
        if self.untrusted_rules > 0 {
            text +=
                "What .vaultsudo.toml loosens is ignored until you run `vaultsudo policy trust`.\n";
        }
        text
    }
}
