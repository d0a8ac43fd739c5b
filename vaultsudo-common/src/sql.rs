//! An SQL statement, as far as it decides a verdict.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    pub database: Database,
    pub user: String,
    pub effect: Effect,
    /// Its start, without comments and values. This is recorded, and values hold secrets.
    pub outline: String,
    /// The hash of its text and its bound parameters.
    pub content: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub dialect: Dialect,
    /// A name as in [`Action::ConnectHost`](crate::Action::ConnectHost), an address, or a unix
    /// socket's real path. A socket has the port in its name, or else its dialect's usual one.
    pub host: String,
    pub port: u16,
    /// Empty where a MySQL client has chosen none.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Postgres,
    Mysql,
}

/// The most that a statement can do, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// It reads, or changes only its own connection.
    Read,
    /// It adds, changes, deletes or locks rows in its own database.
    Rows,
    /// Any other change, and whatever is in doubt.
    Other,
    DropDatabase,
}

impl Statement {
    /// Finishes the sentence "claude wants to …". Not yet safe to print.
    pub fn describe(&self) -> String {
        format!("run SQL on {} as {}: {}", self.database, self.user, self.outline)
    }
}

impl Database {
    pub fn is_at_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dialect, host, port, name } = self;
        let scheme = if *dialect == Dialect::Postgres { "postgres" } else { "mysql" };
        match host.contains(':') {
            _ if self.is_at_socket() => write!(f, "{scheme}:///{name}?socket={host}"),
            true => write!(f, "{scheme}://[{host}]:{port}/{name}"),
            false => write!(f, "{scheme}://{host}:{port}/{name}"),
        }
    }
}
