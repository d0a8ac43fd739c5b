//! Rules compiled for one session, and the ruling on an action.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use vaultsudo_common::action::Target;
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::glob::Glob;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_common::{Action, Bytes, Verdict};

use crate::commands::Commands;
use crate::demands::{self, Demanding};
use crate::endpoint::Endpoints;
use crate::files::Files;
use crate::fixed::{self, Fixed};
use crate::mounts::{self, Mounts};
use crate::ruling::{Rank, strictness};
use crate::spelling::Speller;
use crate::targets::Targets;
use crate::{Cursor, Error, Ruling};

pub struct Policy {
    /// Strictest first, as is each list of ranks below.
    pub(crate) rules: Vec<Rule>,
    pub(crate) fixed: Fixed,
    pub(crate) files: Files,
    pub(crate) mounts: Mounts,
    commands: Commands,
    /// Those that [guess at a push or a statement](crate::push::is_guess), kept apart so that they can be left out.
    guesses: Commands,
    pub(crate) endpoints: Endpoints,
    pub(crate) http: crate::http::Entries,
    pub(crate) apis: crate::apis::Apis,
    pub(crate) sql: crate::sql::Entries,
    pub(crate) tools: crate::tools::Tools,
    abstract_sockets: Vec<(Rank, Glob)>,
    daemon_socket: Bytes,
    pub(crate) demanding: Vec<Demanding>,
}

impl Policy {
    /// `resolve` follows a path's symlinks, and may give `None` if there is no such file.
    pub fn new(
        rules: &[Rule],
        places: &Places,
        resolve: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Result<Self, Error> {
        let mut policy = Self::compile(rules, places, &resolve)?;
        for rule in rules {
            let Some(demand) = rule.demand.clone() else { continue };
            let alone = Self::compile(&[demands::widened(rule)], places, &resolve)?;
            let demanded = Demanded { rule: rule.name.clone(), demand };
            policy.demanding.push(Demanding { demanded, alone });
        }
        Ok(policy)
    }

    fn compile(
        rules: &[Rule],
        places: &Places,
        resolve: &impl Fn(&Path) -> Option<PathBuf>,
    ) -> Result<Self, Error> {
        check(places)?;
        let mut policy = Self {
            rules: Vec::with_capacity(rules.len() + 1),
            fixed: Fixed::new(places),
            files: Files::default(),
            mounts: Mounts::default(),
            commands: Commands::default(),
            guesses: Commands::default(),
            endpoints: Endpoints::default(),
            http: Default::default(),
            apis: Default::default(),
            sql: Default::default(),
            tools: crate::tools::Tools::new(),
            abstract_sockets: Vec::new(),
            daemon_socket: places.socket.clone(),
            demanding: Vec::new(),
        };
        let mut speller = Speller::new(places, resolve);
        let itself = Targets::of_itself(&places.hidden, &places.protected);
        policy.add(fixed::itself(), itself, &mut speller);

        // Among equals the higher layer is cited, so a project cannot reword a warning. Within a
        // layer it is one with a demand, and then the later rule.
        let mut ranked: Vec<&Rule> = rules.iter().rev().collect();
        ranked.sort_by_key(|rule| (rule.layer(), rule.demand.is_none()));
        ranked.sort_by_key(|rule| Reverse(strictness(rule.verdict, rule.guard, rule.quiet)));
        for rule in ranked {
            let targets = Targets::of(rule)
                .map_err(|fault| Error::new(format!("rule `{}`", rule.name), fault.cause))?;
            policy.add(rule.clone(), targets, &mut speller);
        }
        Ok(policy)
    }

    fn add(&mut self, rule: Rule, targets: Targets, speller: &mut Speller) {
        let rank = self.rules.len();
        let hidden = self.files.unreadable.len();
        self.files.add(rank, rule.verdict, &targets, speller);
        self.mounts.hide(rank, &self.files.unreadable[hidden..]);
        self.mounts.add(rank, &targets, speller);
        let commands =
            if crate::push::is_guess(&rule) { &mut self.guesses } else { &mut self.commands };
        for command in &targets.commands {
            commands.add(rank, rule.verdict, command, speller);
        }
        targets.endpoints.into_iter().for_each(|endpoint| self.endpoints.add(rank, endpoint));
        targets.requests.into_iter().for_each(|entry| self.http.add(rank, rule.verdict, entry));
        self.apis.add(rank, targets.models, targets.servers);
        targets.statements.into_iter().for_each(|entry| self.sql.add(rank, rule.verdict, entry));
        self.tools.matchers.extend(targets.tools.map(|matcher| (rank, matcher)));
        self.abstract_sockets.extend(targets.abstract_sockets.into_iter().map(|name| (rank, name)));
        self.rules.push(rule);
    }

    pub fn judge(&self, action: &Action) -> Ruling<'_> {
        let ranked = |rank: Option<Rank>, default| {
            Ruling::of(rank.map_or(default, |rank| &self.rules[rank]))
        };
        match action {
            Action::Run { program, names, argv, .. } => {
                let names = names.iter().chain([&program.path]);
                let found = [&self.commands, &self.guesses].map(|it| it.find(names.clone(), argv));
                ranked(found.into_iter().flatten().min(), &self.fixed.run)
            }
            Action::Elevate { command } => self.judge_elevation(command),
            Action::Connect { to } => ranked(self.endpoints.address(*to), &self.fixed.connect),
            Action::ConnectHost { host, port } => {
                ranked(self.endpoints.name(host, *port), &self.fixed.connect)
            }
            // Allowing the agent to reach a host does not lend it the user's cookies there.
            Action::Browse { page } => {
                let rank = match page.address() {
                    Some(address) => self.endpoints.address((address, page.port()).into()),
                    None => self.endpoints.name(page.host(), page.port()),
                };
                let bars = |rank: &Rank| self.rules[*rank].verdict == Verdict::Never;
                ranked(rank.filter(bars), &self.fixed.browser)
            }
            Action::Http { request } => self.judge_http(request),
            Action::Sql { statement } => self.judge_sql(&statement.database, statement.effect),
            Action::Tool { call } => self.judge_tool(call),
            Action::Tools { .. } => Ruling::of(&self.tools.definitions),
            Action::Listen { port } => ranked(self.endpoints.listener(*port), &self.fixed.listen),
            Action::Push { push } => self.judge_push(push),
            Action::UseKey { purpose, .. } => self.judge_key(purpose),
            Action::ConnectAbstract { name } => {
                let found = self.abstract_sockets.iter().find(|(_, it)| it.matches_text(&name.0));
                ranked(found.map(|&(rank, _)| rank), &self.fixed.socket)
            }
            Action::ConnectUnix { socket } if socket.path == self.daemon_socket => {
                Ruling::of(&self.fixed.daemon)
            }
            Action::ConnectUnix { socket } => {
                ranked(self.cursor(socket.path.as_path()).connect(), &self.fixed.socket)
            }
            Action::Read { file } => {
                ranked(self.cursor(file.path.as_path()).read(), &self.fixed.read)
            }
            Action::Delete { file } | Action::DeleteTree { file } => self.removal(file),
            Action::Rename { from, to, exchange: true, .. } => {
                self.removal(from).or_stricter(self.removal(to))
            }
            Action::Rename { from, to, .. } => self.removal(from).or_stricter(self.change(to)),
            Action::Link { from, to, .. } => self.change(from).or_stricter(self.change(to)),
            Action::Write { file, .. }
            | Action::Truncate { file, .. }
            | Action::MakeFolder { file, .. }
            | Action::MakeNode { file, .. }
            | Action::Symlink { file, .. }
            | Action::MakeRepository { file, .. }
            | Action::Replace { file, .. }
            | Action::Attributes { file, .. } => self.change(file),
        }
    }

    /// For a command whose effect the gateway will judge. The rules that people wrote still hold.
    pub fn judge_without_guesses(&self, action: &Action) -> Ruling<'_> {
        let Action::Run { program, names, argv, .. } = action else { return self.judge(action) };
        let rank = self.commands.find(names.iter().chain([&program.path]), argv);
        Ruling::of(rank.map_or(&self.fixed.run, |rank| &self.rules[rank]))
    }

    /// The ruling on binding a TCP port, if it is the web page's or a receiver's. Whoever serves
    /// the page's origin once can leave a service worker in the user's browser.
    pub fn judge_bind(&self, port: u16) -> Option<Ruling<'_>> {
        let mut rules = self.endpoints.listeners(port).map(|rank| &self.rules[rank]);
        let kept = [vaultsudo_common::web::RULE, vaultsudo_common::courier::RULE];
        rules.find(|rule| kept.contains(&rule.name.as_str())).map(Ruling::of)
    }

    fn change(&self, file: &Target) -> Ruling<'_> {
        self.cursor(file.path.as_path()).write(false)
    }

    fn removal(&self, file: &Target) -> Ruling<'_> {
        let cursor = self.cursor(file.path.as_path());
        cursor.remove().into_iter().fold(cursor.write(false), Ruling::or_stricter)
    }

    /// `path` must be absolute, with no symlink, `.` or `..` in it.
    pub fn cursor(&self, path: &Path) -> Cursor<'_> {
        Cursor::new(self, path)
    }

    /// Whether an `ask` or `never` rule could match a program with this file name.
    pub fn watches_program(&self, name: &[u8]) -> bool {
        self.commands.watches(name) || self.guesses.watches(name)
    }

    /// The paths to mount writable. None is beneath another.
    pub fn zones(&self) -> Vec<Bytes> {
        let open = |path: &&PathBuf| self.cursor(path).write(false).verdict != Verdict::Never;
        mounts::outermost(self.files.writable.iter().filter(open))
    }

    /// The paths to hide, as written and as resolved.
    pub fn masks(&self) -> Vec<Bytes> {
        let mut masks: Vec<&PathBuf> = self.files.unreadable.iter().collect();
        masks.sort();
        masks.dedup();
        masks.into_iter().map(|path| path.as_path().into()).collect()
    }
}

/// A relative place would be matched from `/`, and so protect the wrong files.
fn check(places: &Places) -> Result<(), Error> {
    let Places { home, workspace, repository, hidden, protected, .. } = places;
    let mut paths =
        [home].into_iter().chain(workspace).chain(repository).chain(hidden).chain(protected);
    match paths.find(|path| !path.as_path().is_absolute()) {
        Some(path) => Err(Error::new(format!("`{path}`"), "this path must be absolute".into())),
        None => Ok(()),
    }
}
