//! Turns a session's questions into the narrowest `allow` rules, as text for a person to review.

mod wire;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use vaultsudo_common::action::Number;
use vaultsudo_common::http::Request;
use vaultsudo_common::request::Question;
use vaultsudo_common::session::Session;
use vaultsudo_common::sql::Effect;
use vaultsudo_common::text::{command_line, printable, toml_string};
use vaultsudo_common::{Action, Verdict};

use crate::{Policy, fixed, pattern};

/// A recorded question, and whether a person said no to it.
pub struct Asked {
    pub question: Question,
    pub denied: bool,
}

/// `policy` is the session's as it would be now, so what has been allowed since is left out.
pub fn suggest(session: &Session, policy: &Policy, asked: &[Asked]) -> String {
    let home = session.home.as_path();
    let denied: Vec<_> =
        asked.iter().filter(|it| it.denied).map(|it| &it.question.action).collect();
    let mut wants = Wants::default();
    let mut left_out = BTreeSet::new();
    for Asked { question: Question { action, rule, .. }, .. } in asked {
        let ruling = policy.judge(action);
        let why = if denied.iter().any(|denied| overlaps(action, denied)) {
            "it was denied, or would cover what was".into()
        } else if !fixed::DEFAULTS.contains(&rule.name.as_str()) {
            format!("rule {} asks", rule.name)
        } else if ruling.verdict == Verdict::Allow {
            continue;
        } else if !ruling.is_default() {
            format!("rule {} decides", ruling.rule.name)
        } else if matches!(action, Action::Sql { statement } if statement.effect > Effect::Rows) {
            "a rule for it would allow any change to that database".into()
        } else if wants.add(policy, action).is_none() {
            "no pattern names just that".into()
        } else {
            continue;
        };
        left_out.insert(printable(&format!("#   {} ({why})", action.describe(home))));
    }

    let (id, command) = (printable(&session.id), command_line(&session.command));
    let mut text = format!(
        "# Suggested by the questions of session {id}: {command}\n\
         # The agent chose these names, so read every line. Then save this in\n\
         # ~/.config/vaultsudo/policy.d/ for all your sessions, or as one project's .vaultsudo.toml.\n"
    );
    for (index, (comment, lists)) in wants.rules(policy, home).into_iter().enumerate() {
        let name = toml_string(&format!("session-{id}-{}", index + 1));
        let _ = write!(text, "\n# {comment}\n[[rule]]\nname = {name}\nverdict = \"allow\"\n");
        for (key, entries) in lists {
            let lines: String =
                entries.iter().map(|it| format!("    {},\n", toml_string(it))).collect();
            let _ = writeln!(text, "{key} = [\n{lines}]");
        }
    }
    if !left_out.is_empty() {
        text += "\n# Left out:\n";
        text.extend(left_out.into_iter().map(|line| line + "\n"));
    }
    text
}

/// Whether a rule for `action` could also allow `denied`.
fn overlaps(action: &Action, denied: &Action) -> bool {
    let covers =
        |path: &Path| denied.changes().iter().any(|it| it.path.as_path().starts_with(path));
    action.changes().iter().any(|it| covers(it.path.as_path()))
        || connect_entry(action).is_some_and(|entry| Some(entry) == connect_entry(denied))
        || match (action, denied) {
            (Action::Http { request }, Action::Http { request: denied }) => {
                // Whatever the body asked for, and however the path is spelled.
                let bare = |it: &Request| {
                    let (size, operations, overrides) = (Number(0), vec!["any".into()], Vec::new());
                    wire::http_entry(&Request { size, operations, overrides, ..it.clone() })
                };
                bare(request) == bare(denied) && bare(request).is_some()
            }
            (Action::Sql { statement }, Action::Sql { statement: denied }) => {
                (&statement.database, statement.effect) == (&denied.database, denied.effect)
            }
            _ => false,
        }
}

#[derive(Default)]
struct Wants<'a> {
    /// What was written, moved or deleted.
    changed: BTreeSet<&'a Path>,
    made_folders: BTreeSet<&'a Path>,
    /// What had only its mode, owner or times changed. It may be a folder.
    touched: BTreeSet<&'a Path>,
    connect: BTreeSet<String>,
    http: BTreeSet<String>,
    sql: BTreeSet<String>,
}

/// A comment, and each key with its entries.
type Draft = (&'static str, Vec<(&'static str, Vec<String>)>);

impl<'a> Wants<'a> {
    fn add(&mut self, policy: &Policy, action: &'a Action) -> Option<()> {
        let mut paths: Vec<_> = action.changes().iter().map(|it| it.path.as_path()).collect();
        match action {
            Action::Http { request } => _ = self.http.insert(wire::http_entry(request)?),
            Action::Sql { statement } => _ = self.sql.insert(wire::sql_entry(statement)?),
            _ if paths.is_empty() => _ = self.connect.insert(connect_entry(action)?),
            _ => {}
        }
        paths.retain(|path| policy.cursor(path).write(false).verdict != Verdict::Allow);
        paths.iter().all(|path| path.to_str().is_some()).then_some(())?;
        match action {
            Action::MakeFolder { .. } => self.made_folders.extend(paths),
            Action::Attributes { .. } => self.touched.extend(paths),
            _ => self.changed.extend(paths),
        }
        Some(())
    }

    /// A pattern covers all beneath it. That is right for a new folder that received files, whose
    /// names may differ next time, but not for one on the way there, such as `~/.cache`.
    fn rules(self, policy: &Policy, home: &Path) -> Vec<Draft> {
        let filled = self.changed.iter().filter_map(|path| path.parent());
        let filled = filled.filter(|folder| self.made_folders.contains(folder));
        let mut whole: Vec<&Path> = self.changed.iter().copied().chain(filled).collect();
        // A folder that holds something restricted is shared, as `~/.config` is.
        whole.retain(|path| policy.cursor(path).beneath().is_none());
        whole.sort();
        whole.dedup_by(|inner, outer| inner.starts_with(outer));
        let is_covered = |path: &Path| path.ancestors().any(|up| whole.binary_search(&up).is_ok());
        let all = self.changed.iter().chain(&self.made_folders).chain(&self.touched);
        let alone: BTreeSet<&Path> = all.copied().filter(|path| !is_covered(path)).collect();

        let mut drafts = Vec::new();
        if !whole.is_empty() {
            let write = whole.iter().map(|path| path_entry(path, home)).collect();
            drafts.push(("Any change to these, and to all beneath them.", vec![("write", write)]));
        }
        for entry in alone.into_iter().map(|path| path_entry(path, home)) {
            let except = vec![format!("{}/*", entry.trim_end_matches('/'))];
            let lists = vec![("write", vec![entry]), ("except", except)];
            drafts.push(("This name itself, and nothing beneath it.", lists));
        }
        for (comment, key, entries) in [
            ("Whatever the agent can read, it can send to these.", "connect", self.connect),
            ("These requests, with any query and any body.", "http", self.http),
            ("Adding, changing and deleting any rows in these databases.", "sql", self.sql),
        ] {
            if !entries.is_empty() {
                drafts.push((comment, vec![(key, entries.into_iter().collect())]));
            }
        }
        drafts
    }
}

fn path_entry(path: &Path, home: &Path) -> String {
    let text = match path.strip_prefix(home) {
        Ok(rest) => format!("~/{}", pattern::covering(rest)),
        Err(_) => pattern::covering(path),
    };
    // A pattern cannot end in a space, and a trailing slash changes nothing.
    if text.ends_with(char::is_whitespace) { text + "/" } else { text }
}

fn connect_entry(action: &Action) -> Option<String> {
    Some(match action {
        Action::Connect { to } => std::net::SocketAddr::new(to.ip(), to.port()).to_string(),
        Action::ConnectHost { host, port } => wire::server(host, *port)?,
        Action::Listen { port } => format!("listen:{port}"),
        Action::ConnectUnix { socket } => {
            let path = socket.path.as_path();
            format!("unix:{}", path.to_str().map(|_| path_entry(path, Path::new("~")))?)
        }
        Action::ConnectAbstract { name } => {
            format!("unix:@{}", pattern::escape(str::from_utf8(&name.0).ok()?))
        }
        _ => return None,
    })
}
