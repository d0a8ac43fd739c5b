//! `sql` entries, and the ruling on a statement.

use vaultsudo_common::Verdict;
use vaultsudo_common::sql::{Database, Effect};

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

/// `KINDS HOST[:PORT][/DATABASE]`.
pub(crate) struct Entry {
    endpoint: Endpoint,
    matcher: Matcher,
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
}

impl Entry {
    pub fn parse(text: &str, verdict: Verdict) -> Result<Self, String> {
        let [kinds, place] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("write the kinds and the place, as in `rows localhost:5432/shop`".into());
        };
        let mut effects = Vec::new();
        for kind in kinds.split(',') {
            let known = KINDS.iter().find(|it| it.0 == kind);
            effects.extend(known.ok_or("a kind is read, rows, other, drop-database or `*`")?.1);
        }
        let (server, name) = place.split_once('/').unwrap_or((place, "**"));
        if name.is_empty() || name.contains('/') {
            return Err("write the place as HOST[:PORT][/DATABASE], with no scheme".into());
        }
        let any_case = verdict != Verdict::Allow;
        let database = Part::parse(&if any_case { name.to_lowercase() } else { name.into() })?;
        let endpoint = Endpoint::parse_with_any_port(server)?;
        Ok(Self { endpoint, matcher: Matcher { effects, database, any_case } })
    }
}

impl Entries {
    /// Call in order of rank.
    pub fn add(&mut self, rank: Rank, Entry { endpoint, matcher }: Entry) {
        self.by_host.add(self.all.len(), endpoint);
        self.all.push((rank, matcher));
    }
}

impl Policy {
    pub fn judge_sql(&self, database: &Database, effect: Effect) -> Ruling<'_> {
        let found = self.sql.by_host.all(&database.host, database.port).into_iter();
        let found = found.map(|index| &self.sql.all[index]);
        let rank = found.filter(|it| it.1.matches(&database.name, effect)).map(|it| it.0).min();
        let default = match effect {
            Effect::Read => &self.fixed.sql_read,
            Effect::Rows => &self.fixed.sql_rows,
            Effect::Other | Effect::DropDatabase => &self.fixed.sql_other,
        };
        Ruling::of(rank.map_or(default, |rank| &self.rules[rank]))
    }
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
