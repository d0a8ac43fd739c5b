//! The rules that no policy file can replace: the defaults, and VaultSudo's own protection.

use vaultsudo_common::Verdict::{self, Allow, Ask, Never};
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_common::text::short_path;

const WRITE: &str = "outside-workspace";
const CONNECT: &str = "new-connection";
const LISTEN: &str = "other-machines";
const PRIVATE: &str = "private-address";
const SOCKET: &str = "host-socket";
const BROWSER: &str = "your-browser";
const HTTP_READ: &str = "http-read";
const HTTP_WRITE: &str = "http-write";
const PLAIN_HTTP: &str = "plain-http";
const UPLOAD: &str = "large-upload";
const UNREAD: &str = "unread-tool-calls";
const SQL_READ: &str = "sql-read";
const SQL_ROWS: &str = "sql-rows";
const SQL_OTHER: &str = "sql-other";
const RUN: &str = "any-program";
const READ: &str = "any-read";
const OURS: &str = "own-temporary-file";
const DAEMON: &str = "vaultsudo-socket";
const ITSELF: &str = "vaultsudo-itself";
const USER_POLICY: &str = "vaultsudo-user-policy";

pub(crate) const DEFAULTS: [&str; 13] = [
    WRITE, CONNECT, LISTEN, SOCKET, BROWSER, RUN, HTTP_READ, HTTP_WRITE, PLAIN_HTTP, UPLOAD,
    SQL_READ, SQL_ROWS, SQL_OTHER,
];

pub(crate) fn is_reserved(name: &str) -> bool {
    crate::push::NAMES.contains(&name)
        || name == crate::sentinel::RESTRICTED
        || crate::keys::NAMES.contains(&name)
        || crate::elevation::NAMES.contains(&name)
        || DEFAULTS.contains(&name)
        || crate::tools::NAMES.contains(&name)
        || [PRIVATE, UNREAD, READ, OURS, DAEMON, ITSELF].contains(&name)
}

pub(crate) struct Fixed {
    pub write: Rule,
    pub connect: Rule,
    pub listen: Rule,
    pub private: Rule,
    pub socket: Rule,
    pub browser: Rule,
    pub http_read: Rule,
    pub http_write: Rule,
    pub plain_http: Rule,
    pub upload: Rule,
    pub unread: Rule,
    pub sql_read: Rule,
    pub sql_rows: Rule,
    pub sql_other: Rule,
    pub run: Rule,
    pub push: crate::push::Rules,
    pub keys: crate::keys::Rules,
    pub elevation: crate::elevation::Rules,
    pub read: Rule,
    pub ours: Rule,
    pub daemon: Rule,
}

impl Fixed {
    pub fn new(places: &Places) -> Self {
        let outside = match &places.workspace {
            Some(workspace) => {
                let workspace = short_path(workspace, places.home.as_path());
                format!("changes outside {workspace} need approval")
            }
            None => "this session has no workspace, so changes need approval".into(),
        };
        Self {
            write: rule(WRITE, Ask, &outside),
            connect: rule(CONNECT, Ask, "connections that no rule allows need approval"),
            listen: rule(LISTEN, Ask, "other machines reach a session's server only once approved"),
            private: rule(PRIVATE, Ask, "this name leads into this machine or its private network"),
            socket: rule(SOCKET, Ask, "a program outside the session could act for the agent"),
            browser: rule(
                BROWSER,
                Ask,
                "your browser opens it outside the session, signed in as you",
            ),
            http_read: rule(HTTP_READ, Allow, "GET and HEAD change nothing"),
            http_write: rule(HTTP_WRITE, Ask, "this request can change something on the server"),
            plain_http: rule(PLAIN_HTTP, Ask, "anyone on the way can read this, and answer it"),
            upload: rule(UPLOAD, Ask, "this sends more data than ordinary work does"),
            unread: rule(UNREAD, Ask, "the tool calls in this API's replies would go unjudged"),
            sql_read: rule(SQL_READ, Allow, "this statement changes nothing"),
            sql_rows: rule(SQL_ROWS, Ask, "this statement can change or lock rows"),
            sql_other: rule(SQL_OTHER, Ask, "this statement may do more than read or change rows"),
            run: rule(RUN, Allow, "programs run freely, and what they do is judged"),
            push: crate::push::Rules::new(),
            keys: crate::keys::Rules::new(),
            elevation: crate::elevation::Rules::new(),
            read: rule(READ, Allow, "all but secrets can be read"),
            ours: rule(OURS, Allow, "this project's sessions made it"),
            daemon: rule(DAEMON, Allow, "the daemon itself refuses what a session may not do"),
        }
    }
}

pub(crate) fn itself() -> Rule {
    rule(ITSELF, Never, "a session cannot touch VaultSudo's policy, programs, keys or records")
}

pub(crate) fn user_policy() -> Rule {
    rule(USER_POLICY, Never, "a session cannot change the user's policy, or the way to it")
}

/// A rule with no targets.
pub(crate) fn rule(name: &str, verdict: Verdict, reason: &str) -> Rule {
    Rule {
        name: name.into(),
        verdict,
        origin: None,
        reason: reason.into(),
        read: Vec::new(),
        write: Vec::new(),
        remove: Vec::new(),
        run: Vec::new(),
        connect: Vec::new(),
        http: Vec::new(),
        sql: Vec::new(),
        model: Vec::new(),
        mcp: Vec::new(),
        tools: Default::default(),
        cache: Vec::new(),
        private: Vec::new(),
        except: Vec::new(),
        guard: None,
        keys: Vec::new(),
        quiet: false,
        demand: None,
        sentinel: None,
    }
}
