//! Asks polkit whether a person at some process approves of a request.

use std::collections::HashMap;

use anyhow::{Context, Result};
use vaultsudo_common::Action;
use vaultsudo_common::action::Kind;
use vaultsudo_common::elevation::Rights;
use vaultsudo_common::grant::{Reach, Scope};
use vaultsudo_common::request::chain;
use vaultsudo_common::text::{command_line, printable};
use zbus::Connection;
use zbus::proxy::CacheProperties;
use zbus_polkit::policykit1::{AuthorityProxy, CheckAuthorizationFlags, Subject};

use crate::process::Identity;
use crate::requests::Pending;
use crate::{bus, id, limits};

pub const NAME: &str = "org.freedesktop.PolicyKit1";
pub const POLICY: &str = "org.vaultsudo.policy";
pub const RESTORE: &str = "org.vaultsudo.restore";
pub const APPROVERS: &str = "org.vaultsudo.approvers";
const OBSERVE: &str = "org.vaultsudo.observe";
const ELEVATE: &str = "org.vaultsudo.elevate";

pub struct Polkit(AuthorityProxy<'static>);

pub enum Response {
    Authorised,
    /// The dialog was dismissed, the password was wrong, or one of polkit's rules said no.
    Refused,
    /// Nothing there can show a dialog, so nobody was asked.
    NoAgent,
    /// The daemon took the dialog down, so it says nothing of what the person wants.
    Withdrawn,
}

impl Polkit {
    pub async fn on(connection: &Connection) -> Result<Self> {
        let proxy = AuthorityProxy::builder(connection).cache_properties(CacheProperties::No);
        Ok(Self(proxy.build().await?))
    }

    /// Waits for the person until the request closes or `withdraw` completes.
    pub async fn ask(
        &self,
        uid: u32,
        process: Identity,
        pending: &Pending,
        reach: Reach,
        withdraw: impl Future<Output = ()>,
    ) -> Result<Response> {
        let subject = subject(uid, process)?;
        let action = match pending.needs_administrator() {
            true => ELEVATE.into(),
            false => action(pending.case.question.action.kind()),
        };
        let details = details(pending, reach);
        let details = details.iter().map(|(key, value)| (*key, value.as_str())).collect();
        let (flags, ticket) = (CheckAuthorizationFlags::ALLOW_USER_INTERACTION, id::token());
        tokio::select! {
            biased;
            _ = pending.closed() => {}
            () = withdraw => {}
            result = self.0.check_authorization(&subject, &action, &details, flags, &ticket) => {
                let result = result.map_err(bus::plain)?;
                return Ok(match (result.is_authorized, result.is_challenge) {
                    (true, _) => Response::Authorised,
                    (false, true) => Response::NoAgent,
                    (false, false) => Response::Refused,
                });
            }
        }
        // It fails if the dialog has just closed by itself.
        let _ = bus::in_time(async { Ok(self.0.cancel_check_authorization(&ticket).await?) }).await;
        Ok(Response::Withdrawn)
    }

    /// Fails unless polkit answers and knows the actions. It shows no dialog.
    pub async fn probe(&self, uid: u32, process: Identity) -> Result<()> {
        self.check(uid, process, &action(Kind::Write)).await.map(drop)
    }

    pub async fn lets_observe(&self, uid: u32, process: Identity) -> Result<bool> {
        self.check(uid, process, OBSERVE).await
    }

    /// Waits for the person, on something that is no request.
    pub async fn confirms(
        &self,
        uid: u32,
        process: Identity,
        action: &str,
        summary: &str,
    ) -> Result<bool> {
        let (subject, details) = (subject(uid, process)?, HashMap::from([("summary", summary)]));
        let flags = CheckAuthorizationFlags::ALLOW_USER_INTERACTION;
        let result = self.0.check_authorization(&subject, action, &details, flags, "").await;
        Ok(result.map_err(bus::plain)?.is_authorized)
    }

    async fn check(&self, uid: u32, process: Identity, action: &str) -> Result<bool> {
        let subject = subject(uid, process)?;
        let (details, flags) = (HashMap::new(), CheckAuthorizationFlags::empty());
        let check = self.0.check_authorization(&subject, action, &details, flags, "");
        bus::in_time(async { Ok(check.await.map_err(bus::plain)?.is_authorized) }).await
    }
}

/// With all three given, polkit looks nothing up that a reused process number could falsify.
fn subject(uid: u32, process: Identity) -> Result<Subject> {
    Subject::new_for_pid(process.pid, Some(process.started), Some(uid))
        .context("cannot name the process to polkit")
}

fn action(kind: Kind) -> String {
    format!("org.vaultsudo.{}", kind.as_str())
}

/// What the dialog shows and administrators' rules can look up. All of it is safe to print.
fn details(pending: &Pending, reach: Reach) -> Vec<(&'static str, String)> {
    let (question, session) = (&pending.case.question, &pending.live.dossier.session);
    let shown = |text: &str| pending.abridge(&without_markup(text));
    let mut details = vec![
        ("summary", shown(&pending.case.summary)),
        ("chain", shown(&chain(&question.processes))),
        ("rule", shown(&printable(&question.rule.name))),
        ("reason", shown(&printable(&question.rule.reason))),
        ("allows", shown(&pending.allows(reach))),
        ("sends", sends(pending).map_or_else(String::new, |text| shown(&text))),
        ("reach", reach.as_str().into()),
        ("request", pending.id.clone()),
        ("hash", pending.case.hash.to_string()),
        ("session", session.id.clone()),
    ];
    details.extend(session.workspace.as_ref().map(|path| ("workspace", path.to_string())));
    if let Reach::For(ms) = reach {
        details.push(("seconds", ms.div_ceil(1000).to_string()));
    }
    if let Some(Scope::WriteIn(folder) | Scope::DeleteIn(folder)) = &pending.case.offer
        && reach != Reach::Once
    {
        details.push(("folder", folder.to_string()));
    }
    details.extend(targets(&question.action));
    details
}

/// The statement, body, commits or script, on the one line that a dialog has. A line break can end a comment,
/// so no text may pass for one.
fn sends(pending: &Pending) -> Option<String> {
    let question = &pending.case.question;
    let verb = match question.action.kind() {
        Kind::Connect => "sends",
        Kind::Run => "names",
        Kind::Write | Kind::Delete => return None,
    };
    let content = question.diff.as_ref()?;
    Some(format!("It {verb}: {}", printable(&content.trim_end_matches('\n').replace('\\', r"\\"))))
}

/// Some agents take the message for markup, which could hide part of it, and others would show an
/// entity as it is. These escapes read the same in both.
fn without_markup(text: &str) -> String {
    text.replace('<', r"\x3c").replace('>', r"\x3e").replace('&', r"\x26")
}

/// Never abridged, since a rule that saw half a path could allow the wrong one.
fn targets(action: &Action) -> Vec<(&'static str, String)> {
    match action {
        Action::Run { program, argv, .. } => {
            vec![("path", program.path.to_string()), ("command", command_line(argv))]
        }
        Action::Elevate { command } => {
            let lent = match &command.rights {
                Rights::User { name, .. } => ("user", printable(name)),
                Rights::Credential { tool } => ("credential", tool.clone()),
            };
            vec![
                ("path", command.program.to_string()),
                ("command", command_line(&command.argv)),
                lent,
            ]
        }
        Action::Connect { to } => vec![("address", to.to_string())],
        Action::ConnectHost { host, port } => vec![("address", format!("{host}:{port}"))],
        Action::Listen { port } => vec![("address", format!("listen:{port}"))],
        Action::Http { request } => {
            vec![("method", request.verb()), ("url", request.origin() + &request.target)]
        }
        Action::Push { push } => {
            let refs: Vec<_> = push.updates.iter().map(|update| update.name.as_str()).collect();
            vec![("remote", push.remote.clone()), ("refs", refs.join(" "))]
        }
        Action::Sql { statement } => {
            vec![("database", statement.database.to_string()), ("sql", statement.outline.clone())]
        }
        Action::UseKey { purpose, .. } => vec![("key", purpose.describe())],
        Action::Tool { call } => {
            vec![("tool", call.name.to_string()), ("risk", call.risk().as_str().into())]
        }
        Action::Browse { page } => vec![("url", page.url().into())],
        Action::ConnectUnix { socket } => vec![("path", socket.path.to_string())],
        Action::ConnectAbstract { name } => vec![("address", format!("@{name}"))],
        // These have no `path`, so that a rule written for one file cannot match one end of them.
        Action::Link { from, to, .. } | Action::Rename { from, to, .. } => {
            vec![("from", from.path.to_string()), ("to", to.path.to_string())]
        }
        other => other.changes().iter().map(|file| ("path", file.path.to_string())).collect(),
    }
}

/// Whether a dialog can show all of what is asked.
pub fn fits_a_dialog(pending: &Pending, reach: Reach) -> bool {
    let fits = |text: &str| without_markup(text).len() <= limits::DIALOG_BYTES;
    // A statement's summary has no values, and its last words can matter most.
    let is_sql = matches!(pending.case.question.action, Action::Sql { .. });
    // So can the arguments that a call's summary leaves out, and the script that a command names.
    let has_more = matches!(
        pending.case.question.action,
        Action::Tool { .. } | Action::Tools { .. } | Action::Elevate { .. }
    );
    fits(&pending.case.summary)
        && (!has_more || sends(pending).is_none_or(|text| fits(&text)))
        && fits(&pending.allows(reach))
        && (!is_sql || sends(pending).is_some_and(|text| fits(&text)))
}

#[cfg(test)]
mod tests {
    use vaultsudo_common::action::Target;

    use super::*;

    fn target(path: &str) -> Target {
        Target { path: path.into(), folder: None, object: None }
    }

    #[test]
    fn a_path_is_escaped_and_a_rename_has_none() {
        let delete = Action::Delete { file: target("/a\n\u{202e}b") };
        assert_eq!(targets(&delete), [("path", r"/a\n\u{202e}b".into())]);
        let (from, to) = (target("/a"), target("/b"));
        let rename = Action::Rename { from, to, exchange: false, content: None };
        assert_eq!(targets(&rename), [("from", "/a".into()), ("to", "/b".into())]);
    }

    #[test]
    fn markup_is_shown_and_not_obeyed() {
        assert_eq!(without_markup("a<!-- &lt; -->b"), r"a\x3c!-- \x26lt; --\x3eb");
    }

    #[test]
    fn every_kind_has_an_action_that_asks_each_time() {
        let policy = include_str!("../../polkit/org.vaultsudo.policy");
        for kind in [Kind::Write, Kind::Delete, Kind::Run, Kind::Connect] {
            assert!(policy.contains(&format!("<action id=\"{}\">", action(kind))));
        }
        let (asking, rest) = policy.split_once(&format!("<action id=\"{ELEVATE}\">")).unwrap();
        let (elevate, _) = rest.split_once(&format!("<action id=\"{OBSERVE}\">")).unwrap();
        assert_eq!(elevate.matches(">auth_admin<").count(), 3);
        assert_eq!(asking.matches("<allow_").count(), asking.matches(">auth_self<").count());
    }
}
