//! Each line of a list is a statement, with `\n` for a line break.

use vaultsudo_common::sql::Dialect::{self, Mysql, Postgres};
use vaultsudo_common::sql::Effect::{self, DropDatabase, Other, Read, Rows};
use vaultsudo_sql::{Classifier, Indirect, MAX_TOKENS, Reading, outline};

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

/// The parser reads the list again at each level.
#[test]
fn nesting_that_multiplies_the_parsers_work_is_cut_short() {
    let nested = |levels, width| {
        let (open, close) = ("ceil(".repeat(levels), ", 1, 1)".repeat(levels));
        effect(&format!("select {open}coalesce(1{}){close}", ",1".repeat(width)), usual(Postgres))
    };
    assert_eq!([nested(2, 2000), nested(22, 0), nested(22, 2000)], [Read, Read, Other]);
}

#[test]
fn a_statement_that_runs_another_is_found_out_or_called_hidden() {
    let runs = |name: &str, least| Some(Indirect::Execute { name: name.into(), least });
    let prepares = |name: &str, source| Some(Indirect::Prepare { name: name.into(), source });
    let hidden = || Some(Indirect::Hidden);
    for (dialect, text, expected) in [
        (Postgres, "PREPARE P (int) AS select $1 as a; -- b", prepares("p", "select $1 as a")),
        (Postgres, r#"execute "P" (1)"#, runs("P", Read)),
        (Postgres, "explain (analyze) execute p (purge())", runs("p", Other)),
        (Postgres, "create table a as execute function", runs("function", Other)),
        (Postgres, "explain analyze verbose execute p", runs("p", Read)),
        (Postgres, "explain analyze create table a as execute p", runs("p", Other)),
        (
            Postgres,
            "explain (analyze) with a as (select b()) select * from execute p",
            runs("p", Other),
        ),
        (Postgres, "begin; execute p", hidden()),
        (Mysql, &format!("insert into a values {}('prepare it')", "(1),".repeat(60_000)), None),
        (Postgres, "prepare p as select 1; execute p", None),
        (Postgres, "create trigger a after insert on b execute function c()", None),
        (Postgres, "grant execute on function a to b; create table c (execute int)", None),
        (Mysql, "prepare `P` from @a", prepares("p", "@a")),
        (Mysql, "execute p using @a", runs("p", Read)),
        (
            Mysql,
            "execute immediate @a using 1",
            Some(Indirect::Immediate { source: "@a", using: "using 1" }),
        ),
        (Mysql, "execute immediate wipe()", hidden()),
        (Mysql, "execute immediate @a using @b := 1", hidden()),
        (Mysql, "prepare `p ` from @a", hidden()),
        (Mysql, "set statement a = 1 for execute p", hidden()),
        (Mysql, "prepare p from @a; execute p", hidden()),
        (Mysql, "do 1; execute immediate 'drop data' 'base a'", hidden()),
        (Mysql, "if 0 then do 1; prepare p from 'do 1'; end if; execute p", hidden()),
        (Mysql, "prepare p from 'do 1'; execute p; execute immediate 'do 2'", None),
        (Mysql, "create procedure a() begin execute immediate @a; end", None),
    ] {
        assert_eq!(Indirect::of(text.as_bytes(), usual(dialect)), expected, "{text}");
    }
}

#[test]
fn an_outline_has_no_values_and_no_padding() {
    let text = format!("/*{}*/ ALTER ROLE sam\n PASSWORD 'hunter2' LIMIT 3", " ".repeat(999));
    assert_eq!(outline(text.as_bytes(), Postgres), "ALTER ROLE sam PASSWORD ? LIMIT ?");
    assert_eq!(outline(b"select 'hunter2", Postgres), "select ?");
    assert!(outline("é,".repeat(999).as_bytes(), Mysql).ends_with('…'));
}
