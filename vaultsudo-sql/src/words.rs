//! The lists in `words/`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use vaultsudo_common::sql::Dialect;

const COMMON: &str = include_str!("../words/common.txt");
static POSTGRES: LazyLock<Words> =
    LazyLock::new(|| Words::read(include_str!("../words/postgres.txt")));
static MYSQL: LazyLock<Words> = LazyLock::new(|| Words::read(include_str!("../words/mysql.txt")));

pub struct Words {
    /// Keywords and types that a parenthesis can follow.
    pub syntax: List,
    /// Functions that change nothing.
    pub reads: List,
    /// Functions that change only rows or sequences.
    pub rows: List,
    /// Functions with an effect that `value.name` calls, with no parenthesis.
    pub dotted: List,
    /// Settings that bear only on their own connection.
    pub settings: List,
    /// Tables whose rows are the server's own databases, roles, definitions or settings.
    pub catalogs: List,
}

#[derive(Default)]
pub struct List {
    names: HashSet<&'static str>,
    prefixes: Vec<&'static str>,
}

impl Words {
    pub fn of(dialect: Dialect) -> &'static Self {
        match dialect {
            Dialect::Postgres => &POSTGRES,
            Dialect::Mysql => &MYSQL,
        }
    }

    fn read(own: &'static str) -> Self {
        let list = |heading| {
            let (mut list, mut is_inside) = (List::default(), false);
            let lines = COMMON.lines().chain(own.lines()).filter(|line| !line.starts_with('#'));
            for word in lines.flat_map(str::split_whitespace) {
                match word.strip_suffix('*') {
                    _ if word.starts_with('[') => is_inside = word == heading,
                    _ if !is_inside => {}
                    Some(prefix) => list.prefixes.push(prefix),
                    None => _ = list.names.insert(word),
                }
            }
            list
        };
        let [syntax, reads, rows, dotted, settings, catalogs] =
            ["[syntax]", "[reads]", "[rows]", "[dotted]", "[settings]", "[catalogs]"].map(list);
        Self { syntax, reads, rows, dotted, settings, catalogs }
    }
}

impl List {
    pub fn has(&self, name: &str) -> bool {
        let name = match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            true => Cow::from(name.to_ascii_lowercase()),
            false => Cow::from(name),
        };
        self.names.contains(&name[..]) || self.prefixes.iter().any(|it| name.starts_with(it))
    }
}
