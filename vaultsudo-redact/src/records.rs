//! Where the agent's text stands in an action and in a record. The matches have no wildcard, so a new
//! kind of either does not compile until it is listed.

use vaultsudo_common::action::Change;
use vaultsudo_common::activity::Activity;
use vaultsudo_common::ciba::Stage;
use vaultsudo_common::client::COMMAND_BYTES;
use vaultsudo_common::elevation::{Elevation, Found};
use vaultsudo_common::grant::Scope;
use vaultsudo_common::keys::{Login, Purpose, Remote};
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Decision, Question};
use vaultsudo_common::sql::Database;
use vaultsudo_common::warden::Outcome;
use vaultsudo_common::{Action, Bytes, Digest};

use crate::{Redactor, conceal};

impl Redactor<'_> {
    pub fn action(&self, action: &mut Action) {
        match action {
            Action::Attributes { file, change } => {
                self.text(&mut file.path);
                if let Change::SetXattr { name, .. } | Change::RemoveXattr { name } = change {
                    self.text(name);
                }
            }
            Action::Read { file }
            | Action::Write { file, .. }
            | Action::MakeRepository { file, .. }
            | Action::Replace { file, .. }
            | Action::Truncate { file, .. }
            | Action::MakeFolder { file, .. }
            | Action::MakeNode { file, .. }
            | Action::Delete { file }
            | Action::DeleteTree { file }
            | Action::ConnectUnix { socket: file } => self.text(&mut file.path),
            Action::Symlink { file, points_to } => self.texts([&mut file.path, points_to]),
            Action::Link { from, to, .. } | Action::Rename { from, to, .. } => {
                self.texts([&mut from.path, &mut to.path]);
            }
            Action::Run { program, names, argv, cwd, .. } => {
                self.texts(names.iter_mut().chain([&mut program.path, cwd]));
                self.command(argv);
            }
            Action::Elevate { command } => self.elevation(command),
            Action::ConnectHost { host, .. } => self.string(host),
            Action::Http { request } => {
                self.string(&mut request.host);
                self.string(&mut request.target);
                if request.size.0 > 0 {
                    request.content = request.content.map(|hash| self.salted(hash));
                }
            }
            Action::Push { push } => {
                self.string(&mut push.remote);
                push.updates.iter_mut().for_each(|update| self.string(&mut update.name));
                push.options.iter_mut().for_each(|option| self.string(option));
            }
            Action::Sql { statement } => {
                self.database(&mut statement.database);
                self.string(&mut statement.user);
                self.string(&mut statement.outline);
                statement.content = self.salted(statement.content);
            }
            Action::UseKey { purpose, .. } => self.purpose(purpose),
            Action::Tool { call } => self.call(call),
            Action::Tools { definitions } => self.definitions(definitions),
            Action::ConnectAbstract { name } => self.text(name),
            Action::Browse { page } => {
                let (mut rest, whole) = (page.rest().to_owned(), page.rest().as_bytes());
                self.string(&mut rest);
                // Markers can make it too long for a page.
                let all = || page.with_rest(&format!("/{}", self.marker("rest", whole)));
                *page = page.with_rest(&rest).or_else(all).unwrap_or_else(|| page.origin());
            }
            Action::Connect { .. } | Action::Listen { .. } => {}
        }
    }

    pub fn scope(&self, scope: &mut Scope) {
        match scope {
            Scope::WriteIn(text)
            | Scope::DeleteIn(text)
            | Scope::Delete(text)
            | Scope::Socket(text)
            | Scope::AbstractSocket(text) => self.text(text),
            Scope::Write(paths) => self.texts(paths),
            Scope::Run { program, arguments, folder, .. } => {
                // The program's name decides what its flags mean.
                arguments.insert(0, std::mem::take(program));
                self.command(arguments);
                *program = arguments.remove(0);
                self.text(folder);
            }
            Scope::Connect(to) | Scope::Http { url: to, .. } | Scope::PlainReads(to) => {
                self.string(to)
            }
            Scope::Rows(database) => self.database(database),
            Scope::Tool { name, .. } => self.name(name),
            Scope::Definitions { server, .. } => self.string(server),
            Scope::Elevate(command) => self.elevation(command),
            Scope::CredentialReads { program, .. } => self.text(program),
            Scope::Listen(_) => {}
            Scope::UseKey(purpose) => self.purpose(purpose),
            Scope::Push { remote, branch } => {
                self.string(remote);
                self.string(branch);
            }
        }
    }

    /// A summary must have been made from a redacted action: in a sentence, the bounds of an
    /// argument are no longer sure.
    pub fn event(&self, event: &mut Event) {
        let prose = |text: &mut String| *text = conceal(text);
        match event {
            Event::SessionStarted { session, .. } | Event::VisitStarted { session, .. } => {
                self.excerpt(&mut session.command);
                self.texts(session.workspace.iter_mut().chain([&mut session.home]));
            }
            Event::Asked { summary, question, .. }
            | Event::Never { summary, question, .. }
            | Event::GrantUsed { summary, question, .. } => {
                self.question(question);
                prose(summary);
            }
            Event::Decided { summary, decision, .. } => {
                if let Decision::Denied { note: Some(text), .. }
                | Decision::Unavailable { cause: text } = decision
                {
                    prose(text);
                }
                prose(summary);
            }
            Event::Finished { summary, outcome, .. } => {
                if let Outcome::Failed { error } = outcome {
                    prose(error);
                }
                prose(summary);
            }
            Event::Ciba { push, .. } => {
                if let Stage::Stalled { cause } | Stage::Failed { cause } = &mut push.stage {
                    prose(cause);
                }
            }
            Event::Signal(signalled) => prose(&mut signalled.summary),
            Event::ToolCall { call, .. } => self.call(call),
            Event::ToolResult { report } => self.name(&mut report.name),
            Event::Granted { grant } => self.scope(&mut grant.scope),
            Event::Activity(activity) => self.activity(activity),
            Event::SecretAdded { name, to } => to.iter_mut().chain([name]).for_each(prose),
            Event::PolicySaved { saving, .. } => self.text(&mut saving.file),
            Event::PolicyRejected { cause: text }
            | Event::AssertionRefused { cause: text, .. }
            | Event::HoldExpired { summary: text, .. }
            | Event::Revoked { summary: text, .. }
            | Event::SecretRemoved { name: text }
            | Event::Withdrawn { summary: text, .. }
            | Event::Frozen { summary: text, .. }
            | Event::Undo { of: text, .. }
            | Event::Trespass { summary: text }
            | Event::KernelRefused { summary: text } => prose(text),
            Event::DaemonStarted { .. }
            | Event::PolicyLoaded { .. }
            | Event::SessionEnded { .. }
            | Event::LevelChanged { .. }
            | Event::ScoreReset { .. }
            | Event::ScoreInherited { .. }
            | Event::Resumed { .. }
            | Event::Exited { .. }
            | Event::GrantTally { .. }
            | Event::ToolTally { .. }
            | Event::ScopeSet { .. }
            | Event::Endorsed { .. }
            | Event::Approver { .. }
            | Event::KeyRotated { .. }
            | Event::Pruned { .. }
            | Event::Checkpoint(_)
            | Event::Recovered(_)
            | Event::RecordsLost { .. }
            | Event::KernelLost { .. } => {}
        }
    }

    pub fn activity(&self, activity: &mut Activity) {
        for run in &mut activity.runs {
            self.text(&mut run.program);
            self.command(&mut run.argv);
        }
        activity.connects.iter_mut().for_each(|connects| self.action(&mut connects.action));
        for row in &mut activity.models.0 {
            row.tool.iter_mut().chain([&mut row.model]).for_each(|name| self.string(name));
        }
        self.texts(activity.changes.iter_mut().map(|changes| &mut changes.folder));
    }

    fn question(&self, question: &mut Question) {
        let Question { action, rule: _, processes, detail, diff, folder } = question;
        self.action(action);
        processes.iter_mut().for_each(|process| self.excerpt(&mut process.argv));
        *detail = detail.as_deref().map(conceal);
        // No pattern knows all the secrets that a file can hold.
        *diff = None;
        self.texts(folder);
    }

    /// For a command line that may have been cut in the middle of a secret.
    fn excerpt(&self, argv: &mut Vec<Bytes>) {
        let is_full =
            argv.iter().map(|argument| argument.0.len() + 1).sum::<usize>() >= COMMAND_BYTES;
        if let Some(last) = argv.last_mut().filter(|_| is_full) {
            last.0.extend("…".bytes());
        }
        self.command(argv);
    }

    fn purpose(&self, purpose: &mut Purpose) {
        match purpose {
            Purpose::Login(Login { user, host, .. })
            | Purpose::GitLogin(Login { user, host, .. }) => {
                self.string(user);
                self.string(host);
            }
            Purpose::Fetch(Remote { user, host, path, .. })
            | Purpose::LfsToken { remote: Remote { user, host, path, .. }, .. }
            | Purpose::UnjudgedPush(Remote { user, host, path, .. }) => {
                user.iter_mut().chain([host, path]).for_each(|text| self.string(text));
            }
            Purpose::StrayLogin { user: text }
            | Purpose::SshSignature { namespace: text, .. }
            | Purpose::Other { request: text } => self.string(text),
            Purpose::GpgSignature { .. } => {}
        }
    }

    fn elevation(&self, command: &mut Elevation) {
        let Elevation { program, argv, cwd, env, named, .. } = command;
        self.command(argv);
        self.texts(env.iter_mut().chain([program, cwd]));
        for file in named {
            self.text(&mut file.path);
            match &mut file.is {
                Found::File(content) => *content = self.salted(*content),
                Found::Symlink(target) => self.text(target),
                Found::Inode(_) => {}
            }
        }
    }

    fn database(&self, database: &mut Database) {
        self.string(&mut database.host);
        self.string(&mut database.name);
    }

    fn texts<'t>(&self, texts: impl IntoIterator<Item = &'t mut Bytes>) {
        texts.into_iter().for_each(|text| self.text(text));
    }

    /// A body or a statement is often a known text round one short secret, which its bare hash would
    /// let anyone guess.
    pub(crate) fn salted(&self, hash: Digest) -> Digest {
        self.commitment(hash.to_string().as_bytes())
    }

    pub(crate) fn string(&self, text: &mut String) {
        let mut bytes = Bytes::from(text.as_str());
        self.text(&mut bytes);
        *text = String::from_utf8_lossy(&bytes.0).into();
    }
}
