//! `sql` entries.

use vaultsudo_common::Digest;
use vaultsudo_common::sql::{Database, Dialect, Effect, Statement};

use super::*;

pub fn statement(effect: Effect, host: &str, name: &str) -> Action {
    let database =
        Database { dialect: Dialect::Postgres, host: host.into(), port: 5432, name: name.into() };
    let (user, outline, content) = ("sam".into(), String::new(), Digest::of(b""));
    Action::Sql { statement: Statement { database, user, effect, outline, content }.into() }
}

#[test]
fn an_entry_matches_by_kind_server_and_database() {
    let policy = policy(&[
        r#"name = "tests", verdict = "allow", sql = ["* localhost:5432/test_*"]"#,
        r#"name = "live", verdict = "never", sql = ["rows,other *.shop.test/Live"]"#,
    ]);
    let cases = [
        (Effect::Read, "db.shop.test", "live", "Allow sql-read"),
        (Effect::Rows, "db.shop.test", "LIVE", "Never live"),
        (Effect::Rows, "db.shop.test", "copy", "Ask sql-rows"),
        (Effect::Other, "127.0.0.1", "test_a", "Allow tests"),
        (Effect::Other, "127.0.0.1", "TEST_a", "Ask sql-other"),
        (Effect::Other, "10.0.0.1", "test_a", "Ask sql-other"),
        (Effect::DropDatabase, "127.0.0.1", "test_a", "Never drop-database"),
    ];
    let cases = cases.map(|(effect, host, name, ruling)| (statement(effect, host, name), ruling));
    expect(&policy, &cases);
}

#[test]
fn a_socket_is_known_by_its_name_or_an_entry_and_no_host_allows_it() {
    let policy = policy(&[
        r#"name = "hosts", verdict = "allow", sql = ["* localhost"]"#,
        r#"name = "tests", verdict = "allow", sql = ["rows unix:/run/pg test_*", "rows unix:/a/b"]"#,
    ]);
    let dialect = |path: &str| policy.database_at(path.as_ref()).map(|it| it.dialect);
    assert_eq!(dialect("/tmp/.s.PGSQL.5433"), Some(Dialect::Postgres));
    for path in ["/tmp/mysql.sock", "/run/mysqld/a", "/a/b"] {
        assert_eq!(dialect(path), Some(Dialect::Mysql), "{path}");
    }
    assert_eq!([dialect("/run/pg/a"), dialect("/srv/mysql-tools/a")], [None; 2]);
    let cases = [
        (Effect::Rows, "/run/pg/.s.PGSQL.5432", "test_a", "Allow tests"),
        (Effect::Rows, "/run/pg/.s.PGSQL.5432", "shop", "Ask sql-rows"),
        (Effect::Rows, "/run/pg2/.s.PGSQL.5432", "test_a", "Ask sql-rows"),
        (Effect::DropDatabase, "/a/b", "shop", "Never drop-database"),
    ];
    let cases = cases.map(|(effect, host, name, ruling)| (statement(effect, host, name), ruling));
    expect(&policy, &cases);
}

#[test]
fn reads_are_looked_up_only_if_an_entry_restricts_them() {
    assert!(policy(&[r#"name = "a", verdict = "allow", sql = ["* a.test"]"#]).allows_every_read());
    assert!(!policy(&[r#"name = "a", verdict = "ask", sql = ["* a.test"]"#]).allows_every_read());
}

#[test]
fn a_bad_entry_is_named() {
    for (entry, cause) in [
        ("localhost", "the kinds and the place"),
        ("write localhost", "a kind is"),
        ("rows postgres://localhost/a", "no scheme"),
        ("rows unix:/run/*", "real path"),
    ] {
        let text = format!("rule = [{{ name = \"a\", verdict = \"ask\", sql = [\"{entry}\"] }}]");
        let error = load(&[source(text)]).unwrap_err().to_string();
        assert!(error.contains(entry) && error.contains(cause), "{error}");
    }
}
