//! Verdicts only: nothing here opens a file or a connection.

mod commands;
mod connections;
mod demands;
mod elevation;
mod files;
mod http;
mod layers;
mod lint;
mod loading;
mod mounts;
mod properties;
mod shipped;
mod sql;
mod suggestions;
mod tools;

use std::path::Path;

use vaultsudo_common::action::{Opening, Target};
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::{Cursor, Policy, Ruling, Source, load};

fn places() -> Places {
    Places {
        home: "/home/sam".into(),
        workspace: Some("/home/sam/shop".into()),
        repository: None,
        hidden: vec!["/var/lib/vaultsudo/state".into()],
        protected: vec!["/etc/vaultsudo".into(), "/run/vaultsudo".into()],
        socket: "/run/vaultsudo/daemon.sock".into(),
    }
}

fn source(text: impl AsRef<[u8]>) -> Source {
    Source { name: "site.toml".into(), bytes: text.as_ref().into() }
}

/// The built-in rules and these, each given as the inside of an inline table.
fn rules(tables: &[&str]) -> Vec<Rule> {
    let tables: String = tables.iter().map(|table| format!("{{ {table} }},\n")).collect();
    load(&[source(format!("rule = [\n{tables}]"))]).unwrap()
}

fn policy(tables: &[&str]) -> Policy {
    Policy::new(&rules(tables), &places(), |_| None).unwrap()
}

/// As a file system with these symlinks would resolve, if nothing else existed.
fn linked(tables: &[&str], links: &[(&str, &str)]) -> Policy {
    let resolve = |path: &Path| {
        links.iter().find(|(link, _)| expand(link).as_path() == path).map(|(_, to)| to)
    };
    let resolve = |path: &Path| resolve(path).map(|to| expand(to).as_path().into());
    Policy::new(&rules(tables), &places(), resolve).unwrap()
}

fn expand(path: &str) -> Bytes {
    path.replace('~', "/home/sam").as_str().into()
}

fn at<'p>(policy: &'p Policy, path: &str) -> Cursor<'p> {
    policy.cursor(expand(path).as_path())
}

fn target(path: &str) -> Target {
    Target { path: expand(path), folder: None, object: None }
}

fn write(path: &str) -> Action {
    Action::Write { file: target(path), how: Opening::Overwrite, mode: None }
}

fn unix(path: &str) -> Action {
    Action::ConnectUnix { socket: target(path) }
}

fn tcp(address: &str) -> Action {
    Action::Connect { to: address.parse().unwrap() }
}

fn run(program: &str, line: &str) -> Action {
    let argv: Vec<Bytes> = line.split(' ').map(Bytes::from).collect();
    Action::Run {
        program: target(program),
        names: vec![argv[0].clone()],
        argv,
        cwd: "/".into(),
        rider: None,
    }
}

/// "Ask git-hooks Name": the verdict, the rule, and the guard if there is one.
fn brief(ruling: Ruling) -> String {
    let guard = ruling.guard.map(|guard| format!(" {guard:?}")).unwrap_or_default();
    format!("{:?} {}{guard}", ruling.verdict, ruling.rule.name)
}

#[track_caller]
fn expect(policy: &Policy, cases: &[(Action, &str)]) {
    for (action, expected) in cases {
        assert_eq!(brief(policy.judge(action)), *expected, "{action:?}");
    }
}
