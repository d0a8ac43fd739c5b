//! Each line of a list is a statement, with `\n` for a line break.

use vaultsudo_common::sql::Dialect::{self, Mysql, Postgres};
use vaultsudo_common::sql::Effect::{self, DropDatabase, Other, Read, Rows};
use vaultsudo_sql::{Classifier, MAX_TOKENS, Reading, outline};

fn usual(dialect: Dialect) -> Reading<'static> {
    Reading { dialect, odd_backslashes: false, odd_encoding: false, database: "shop" }
}

fn effect(text: &str, reading: Reading) -> Effect {
    Classifier::default().classify(text.as_bytes(), reading).effect
}

/// One classifier reads the list twice, so that what it remembers is tested too.
fn check(dialect: Dialect, list: &str) {
    let (mut classifier, mut expected, mut wrong) = (Classifier::default(), Read, Vec::new());
    for line in list.lines().chain(list.lines()).filter(|line| !line.is_empty()) {
        let heads = [Read, Rows, Other, DropDatabase];
        if let Some(effect) = heads.into_iter().find(|it| line == format!("[{it:?}]")) {
            expected = effect;
            continue;
        }
        let got = classifier.classify(line.replace("\\n", "\n").as_bytes(), usual(dialect)).effect;
        if got != expected {
            wrong.push(format!("{got:?}, not {expected:?}: {line}"));
        }
        // No part of a statement may cause a panic.
        for (at, _) in line.char_indices() {
            for part in [&line[..at], &line[at..]] {
                classifier.classify(part.as_bytes(), usual(dialect));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn postgres() {
    check(Postgres, include_str!("postgres.txt"));
}

#[test]
fn mysql() {
    check(Mysql, include_str!("mysql.txt"));
}

#[test]
fn an_odd_connection_puts_only_what_it_could_misread_in_doubt() {
    let odd = Reading { odd_backslashes: true, odd_encoding: true, ..usual(Postgres) };
    for (text, usually, oddly) in [
        ("select 'a'", Read, Read),
        ("select 'é'", Read, Other),
        (r"select '\', '; delete from t; --'", Read, Other),
        (r"select '\', '; drop database shop; --'", Read, DropDatabase),
    ] {
        assert_eq!([effect(text, usual(Postgres)), effect(text, odd)], [usually, oddly], "{text}");
    }
}

#[test]
fn a_text_past_the_limits_is_in_doubt() {
    let rows = |count| format!("insert into t values (0){}", ",(1)".repeat(count));
    assert_eq!(effect(&rows(20_000), usual(Postgres)), Rows);
    assert_eq!(effect(&rows(MAX_TOKENS), usual(Postgres)), Other);
    let late = format!("{}; drop database shop", rows(MAX_TOKENS));
    assert_eq!(effect(&late, usual(Postgres)), DropDatabase);
    for (open, close) in [("not ", ""), ("case ", ""), ("(select * from ", ")"), ("(", ")")] {
        let deep = format!("select {}1{}", open.repeat(999), close.repeat(999));
        assert_eq!(effect(&deep, usual(Postgres)), Other, "{open}");
    }
    assert_eq!(effect(&format!("select 1{}", "+1".repeat(9_000)), usual(Postgres)), Read);
    for link in ["+1", " ? 1"] {
        assert_eq!(effect(&format!("select 1{}", link.repeat(90_000)), usual(Postgres)), Other);
    }
}

#[test]
fn an_outline_has_no_values_and_no_padding() {
    let text = format!("/*{}*/ ALTER ROLE sam\n PASSWORD 'hunter2' LIMIT 3", " ".repeat(999));
    assert_eq!(outline(text.as_bytes(), Postgres), "ALTER ROLE sam PASSWORD ? LIMIT ?");
    assert_eq!(outline(b"select 'hunter2", Postgres), "select ?");
    assert!(outline("é,".repeat(999).as_bytes(), Mysql).ends_with('…'));
}
