//! What a question offers to grant, and whether a grant's scope covers another question.

use std::path::Path;

use vaultsudo_common::action::{Change, Kind, Target};
use vaultsudo_common::demand::are_met;
use vaultsudo_common::elevation::Rights;
use vaultsudo_common::grant::{Grant, Scope};
use vaultsudo_common::http::Transport;
use vaultsudo_common::request::Question;
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::session::SCRATCH;
use vaultsudo_common::sql::Effect;
use vaultsudo_common::{Action, Bytes, Digest, Verdict};

use crate::Policy;
use crate::shelf::PROJECT_FILE;

const SET_ID: u32 = 0o6000;

/// The question's folder if that may be granted, or else just what it names.
pub fn offer(question: &Question, policy: &Policy, home: &Path) -> Option<Scope> {
    (!borrows_name(question, policy)).then_some(())?;
    let action = &question.action;
    let tree = if let Action::DeleteTree { file } = action { Some(&file.path) } else { None };
    let folders = question.folder.iter().chain(tree);
    let folders = folders.filter(|folder| !is_too_wide(folder.as_path(), home)).cloned();
    let widen = if action.kind() == Kind::Delete { Scope::DeleteIn } else { Scope::WriteIn };
    folders.map(widen).chain(narrowest(action)).find(|scope| covers(scope, question, policy))
}

/// Says nothing of whose grant it is or of its term, and the caller must have found no `never`.
pub fn answers(grant: &Grant, question: &Question, policy: &Policy) -> bool {
    grant.rule == question.rule.name
        && !borrows_name(question, policy)
        && covers(&grant.scope, question, policy)
        && grant.rule_hash == rule_hash(question, policy)
        && are_met(&policy.demands_on(question), grant.by.endorsers())
}

/// Binds a grant to what the cited rules say, since a name can be given to another rule. Where they
/// are written and their wording do not count, nor their demands, which [`answers`] checks apart.
pub fn rule_hash(question: &Question, policy: &Policy) -> Option<Digest> {
    let written = policy.rules.iter().filter(|rule| rule.layer() != Layer::BuiltIn);
    let cited = written.filter(|rule| question.rule.names(&rule.name)).map(|rule| {
        let meaning = Rule { origin: None, reason: String::new(), demand: None, ..rule.clone() };
        serde_json::to_vec(&(rule.layer(), meaning)).expect("a rule is plain data")
    });
    let mut cited = Vec::from_iter(cited);
    cited.sort_unstable();
    (!cited.is_empty()).then(|| Digest::of(&cited.concat()))
}

/// Two rules of one name would share their grants, so the lower layer's gets none.
fn borrows_name(question: &Question, policy: &Policy) -> bool {
    let namesakes = || policy.rules.iter().filter(|rule| rule.name == question.rule.name);
    let mut cited = namesakes().filter(|rule| rule.origin == question.rule.origin);
    cited.any(|own| own.layer() >= Layer::User && namesakes().any(|it| it.layer() < own.layer()))
}

fn covers(scope: &Scope, question: &Question, policy: &Policy) -> bool {
    let action = &question.action;
    let within = |folder: &Bytes, file: &Target| {
        // A question cites one rule, and its other end may fall under another. Guarded files, a
        // project's rules and what the supervisor objects to by itself are never granted by folder.
        let path = file.path.as_path();
        let ruling = policy.cursor(path).write(false);
        let is_plain = ruling.rule.name == question.rule.name && ruling.rule.guard.is_none();
        is_plain && !path.ends_with(PROJECT_FILE) && path.starts_with(folder.as_path())
    };
    match (scope, action) {
        _ if sets_id(action) => false,
        (Scope::Tool { name, risk }, Action::Tool { call }) => {
            *name == call.name && call.risk() <= *risk && !crate::tools::is_in_doubt(call)
        }
        (Scope::DeleteIn(folder), Action::Delete { file } | Action::DeleteTree { file }) => {
            within(folder, file)
        }
        // Moving a file in takes nothing from the folder. Moving one out is as good as a delete.
        (Scope::WriteIn(folder), Action::Rename { from, to, exchange: false, .. }) => {
            let is_free =
                || policy.judge(&Action::Delete { file: from.clone() }).verdict == Verdict::Allow;
            within(folder, to) && (within(folder, from) || is_free())
        }
        (Scope::WriteIn(folder), _) if action.kind() == Kind::Write => {
            action.changes().into_iter().all(|file| within(folder, file))
        }
        (Scope::Write(paths), _) if action.kind() == Kind::Write => {
            action.changes().into_iter().all(|file| paths.contains(&file.path))
        }
        _ => narrowest(action).as_ref() == Some(scope),
    }
}

fn narrowest(action: &Action) -> Option<Scope> {
    Some(match action {
        Action::Read { .. }
        | Action::DeleteTree { .. }
        | Action::MakeRepository { .. }
        | Action::Browse { .. } => return None,
        Action::Delete { file } => Scope::Delete(file.path.clone()),
        Action::Run { program, argv, cwd, rider, .. } => Scope::Run {
            program: program.path.clone(),
            arguments: argv.iter().skip(1).cloned().collect(),
            folder: cwd.clone(),
            rider: *rider,
        },
        Action::Elevate { command } => match &command.rights {
            Rights::Credential { tool } if command.is_read => Scope::CredentialReads {
                tool: tool.clone(),
                program: command.program.clone(),
                content: command.content,
            },
            _ => Scope::Elevate(command.clone()),
        },
        Action::Connect { to } => Scope::Connect(to.to_string()),
        Action::ConnectHost { host, port } => Scope::Connect(format!("{host}:{port}")),
        Action::Http { request } if request.is_read() && request.transport == Transport::Plain => {
            Scope::PlainReads(request.origin())
        }
        Action::Http { request } => {
            Scope::Http { method: request.verb(), url: request.origin() + request.path() }
        }
        Action::Sql { statement } if statement.effect == Effect::Rows => {
            Scope::Rows(statement.database.clone())
        }
        Action::Sql { .. } => return None,
        Action::Tool { call } => Scope::Tool { name: call.name.clone(), risk: call.risk() },
        Action::Tools { definitions } => {
            Scope::Definitions { server: definitions.server.clone(), content: definitions.content }
        }
        Action::Listen { port } => Scope::Listen(*port),
        Action::Push { push } => {
            Scope::Push { remote: push.remote.clone(), branch: push.plain_branch()?.into() }
        }
        Action::UseKey { purpose, .. } => Scope::UseKey((**purpose).clone()),
        Action::ConnectUnix { socket } => Scope::Socket(socket.path.clone()),
        Action::ConnectAbstract { name } => Scope::AbstractSocket(name.clone()),
        Action::Write { .. }
        | Action::Replace { .. }
        | Action::Truncate { .. }
        | Action::MakeFolder { .. }
        | Action::MakeNode { .. }
        | Action::Symlink { .. }
        | Action::Link { .. }
        | Action::Rename { .. }
        | Action::Attributes { .. } => {
            Scope::Write(action.changes().iter().map(|file| file.path.clone()).collect())
        }
    })
}

fn is_too_wide(folder: &Path, home: &Path) -> bool {
    SCRATCH.iter().map(Path::new).chain([home]).any(|place| place.starts_with(folder))
}

/// Whoever ran such a file would get its owner's rights, so each one asks.
fn sets_id(action: &Action) -> bool {
    match action {
        Action::Write { mode: Some(mode), .. }
        | Action::Replace { mode, .. }
        | Action::MakeNode { mode, .. }
        | Action::Attributes { change: Change::Mode(mode), .. } => mode & SET_ID != 0,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOME: &str = "/home/sam";

    fn policy() -> Policy {
        let rules = json!([
            { "name": "workspace", "verdict": "allow", "write": ["/home/sam/shop"] },
            { "name": "ledger", "verdict": "ask", "write": ["/home/sam/lib/ledger"] },
        ]);
        let places = json!({ "home": HOME, "hidden": [], "protected": [], "socket": "/s" });
        let rules: Vec<_> = serde_json::from_value(rules).unwrap();
        Policy::new(&rules, &serde_json::from_value(places).unwrap(), |_| None).unwrap()
    }

    fn file(path: &str) -> Target {
        Target { path: Path::new(HOME).join(path).into(), folder: None, object: None }
    }

    fn question(action: Action, folder: &str) -> Question {
        let rule = policy().judge(&action).citation();
        Question { folder: Some(folder.into()), ..Question::new(action, rule, Vec::new()) }
    }

    fn rename(from: &str, to: &str, exchange: bool) -> Action {
        Action::Rename { from: file(from), to: file(to), exchange, content: None }
    }

    #[test]
    fn a_folder_covers_a_move_only_with_both_ends_in_order() {
        let scope = Scope::WriteIn(file("lib").path);
        let link = Action::Link { from: file("shop/a"), to: file("lib/a"), content: None };
        for (action, expected) in [
            (rename("lib/a", "lib/b", false), true),
            (rename("lib/a", "lib/b", true), true),
            (rename("shop/a", "lib/a", false), true),
            (rename("shop/a", "lib/a", true), false),
            (rename("lib/a", "shop/a", false), false),
            (rename("lib/a", "library/a", false), false),
            (rename("notes", "lib/a", false), false),
            (rename("lib/a", "lib/ledger", false), false),
            (link, false),
        ] {
            let question = question(action, "/");
            assert_eq!(covers(&scope, &question, &policy()), expected, "{:?}", question.action);
        }
    }

    #[test]
    fn a_folder_that_is_too_wide_or_beside_the_point_is_not_offered() {
        let offered = |action, folder| offer(&question(action, folder), &policy(), HOME.as_ref());
        let delete = || Action::Delete { file: file("lib/a") };
        assert_eq!(offered(delete(), "/home/sam/lib"), Some(Scope::DeleteIn(file("lib").path)));
        for folder in ["/", "/home", HOME, "/home/sam/", "", "/home/sam/li", "/home/sam/lib/.."] {
            assert_eq!(offered(delete(), folder), Some(Scope::Delete(file("lib/a").path)));
        }
        assert_eq!(offered(Action::DeleteTree { file: file("") }, HOME), None);
        let set_id = Action::Attributes { file: file("lib/a"), change: Change::Mode(0o4755) };
        assert_eq!(offered(set_id, "/home/sam/lib"), None);
    }
}
