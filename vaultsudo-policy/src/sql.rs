//! `sql` entries, and the ruling on a statement.

use std::path::{Component, Path, PathBuf};

use vaultsudo_common::Verdict;
use vaultsudo_common::sql::{Database, Dialect, Effect};

use crate::endpoint::{Endpoint, Endpoints};
use crate::pattern::Part;
use crate::ruling::Rank;
use crate::{Policy, Ruling};

const KINDS: [(&str, &[Effect]); 5] = [
    ("read", &[Effect::Read]),
    ("rows", &[Effect::Rows]),
    ("other", &[Effect::Other]),
    ("drop-database", &[Effect::DropDatabase]),
    ("*", &[Effect::Read, Effect::Rows, Effect::Other, Effect::DropDatabase]),
];

/// MySQL's socket can have any name. It is known by one of these in that name, or as its folder's.
const MYSQL_NAMES: [&str; 4] = ["mysql", "mysqld", "mariadb", "cloudsql"];
const MYSQL_PORT: u16 = 3306;

/// `KINDS HOST[:PORT][/DATABASE]`, or `KINDS unix:PATH [DATABASE]`.
pub(crate) struct Entry {
    server: Server,
    matcher: Matcher,
}

enum Server {
    Host(Endpoint),
    /// A socket, or a folder of them.
    Socket(PathBuf),
}

struct Matcher {
    effects: Vec<Effect>,
    database: Part,
    /// Some servers ignore the case of a database's name, so an entry that restricts does too.
    any_case: bool,
}

#[derive(Default)]
pub(crate) struct Entries {
    /// In order of rank.
    all: Vec<(Rank, Matcher)>,
    /// Gives indices into `all`.
    by_host: Endpoints,
    by_socket: Vec<(usize, PathBuf)>,
    restricts_reads: bool,
}

impl Entry {
    pub fn parse(text: &str, verdict: Verdict) -> Result<Self, String> {
        let (kinds, server, name) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [kinds, socket, name] if socket.starts_with("unix:") => (kinds, socket, name),
            [kinds, socket] if socket.starts_with("unix:") => (kinds, socket, "**"),
            [kinds, place] => {
                let (host, name) = place.split_once('/').unwrap_or((place, "**"));
                (kinds, host, name)
            }
            _ => {
                return Err(
                    "write the kinds and the place, as in `rows localhost:5432/shop`".into()
                );
            }
        };
        let mut effects = Vec::new();
        for kind in kinds.split(',') {
            let known = KINDS.iter().find(|it| it.0 == kind);
            effects.extend(known.ok_or("a kind is read, rows, other, drop-database or `*`")?.1);
        }
        if name.is_empty() || name.contains('/') {
            return Err("write the place as HOST[:PORT][/DATABASE], with no scheme".into());
        }
        let any_case = verdict != Verdict::Allow;
        let database = Part::parse(&if any_case { name.to_lowercase() } else { name.into() })?;
        let server = match server.strip_prefix("unix:") {
            Some(path) if is_plain_path(path) => Server::Socket(path.into()),
            Some(_) => return Err("give the socket's real path, with no wildcard or `..`".into()),
            None => Server::Host(Endpoint::parse_with_any_port(server)?),
        };
        Ok(Self { server, matcher: Matcher { effects, database, any_case } })
    }
}

impl Entries {
    /// Call in order of rank.
    pub fn add(&mut self, rank: Rank, verdict: Verdict, Entry { server, matcher }: Entry) {
        self.restricts_reads |=
            verdict != Verdict::Allow && matcher.effects.contains(&Effect::Read);
        match server {
            Server::Host(endpoint) => self.by_host.add(self.all.len(), endpoint),
            Server::Socket(path) => self.by_socket.push((self.all.len(), path)),
        }
        self.all.push((rank, matcher));
    }

    fn rank(&self, database: &Database, effect: Effect) -> Option<Rank> {
        // Of the entries for hosts, only one for any host speaks of a socket.
        let host = if database.is_at_socket() { "" } else { &database.host };
        let sockets =
            self.by_socket.iter().filter(|it| Path::new(&database.host).starts_with(&it.1));
        let found = self.by_host.all(host, database.port).into_iter().chain(sockets.map(|it| it.0));
        let found = found.map(|index| &self.all[index]);
        found.filter(|it| it.1.matches(&database.name, effect)).map(|it| it.0).min()
    }
}

impl Policy {
    /// The server at this socket, if its statements are to be judged. `path` is the real one.
    pub fn database_at(&self, path: &Path) -> Option<Database> {
        let name = |path: &Path| Some(path.file_name()?.to_string_lossy().to_lowercase());
        let (file, folder) = (name(path)?, path.parent().and_then(name).unwrap_or_default());
        let is_mysql = MYSQL_NAMES.iter().any(|it| file.contains(it) || folder == *it)
            || self.sql.by_socket.iter().any(|it| it.1 == path);
        let (dialect, port) = match file.strip_prefix(".s.pgsql.").map(str::parse) {
            Some(Ok(port)) => (Dialect::Postgres, port),
            _ => is_mysql.then_some((Dialect::Mysql, MYSQL_PORT))?,
        };
        Some(Database { dialect, host: path.to_string_lossy().into(), port, name: String::new() })
    }

    /// As most policies do, so that a read needs no look-up.
    pub fn allows_every_read(&self) -> bool {
        !self.sql.restricts_reads
    }

    pub fn judge_sql(&self, database: &Database, effect: Effect) -> Ruling<'_> {
        let rank = self.sql.rank(database, effect);
        let default = match effect {
            Effect::Read => &self.fixed.sql_read,
            Effect::Rows => &self.fixed.sql_rows,
            Effect::Other | Effect::DropDatabase => &self.fixed.sql_other,
        };
        Ruling::of(rank.map_or(default, |rank| &self.rules[rank]))
    }
}

/// Whether an entry can have it as a socket's path.
pub(crate) fn is_plain_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.contains(|c: char| c.is_whitespace() || "*?[{".contains(c))
        && Path::new(path).components().all(|part| part != Component::ParentDir)
}

impl Matcher {
    fn matches(&self, name: &str, effect: Effect) -> bool {
        let name = || if self.any_case { name.to_lowercase() } else { name.into() };
        self.effects.contains(&effect)
            && match &self.database {
                Part::AnyDepth => true,
                Part::Name(own) => own[..] == *name().as_bytes(),
                Part::Glob(glob) => glob.matches_text(name().as_bytes()),
            }
    }
}
