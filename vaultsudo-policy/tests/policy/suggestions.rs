use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use vaultsudo_common::Verdict::{Allow, Ask};
use vaultsudo_common::action::Change;
use vaultsudo_common::sql::Effect;
use vaultsudo_common::text::printable;
use vaultsudo_policy::{Asked, suggest};

use super::http::request;
use super::sql::statement;
use super::*;

/// The text for these questions, and the policy once it is installed.
fn suggested(actions: &[Action], denied: &[Action]) -> (String, Policy) {
    let before = policy(&[]);
    let session = json!({
        "id": "s1", "uid": 1, "command": ["a\n[[rule]]"], "home": "/home/sam", "timeout_ms": 1,
        "started": "",
    });
    let asked = |action: &Action| {
        let rule = before.judge(action).citation();
        let question = json!({ "action": action, "rule": rule, "processes": [] });
        Asked {
            question: serde_json::from_value(question).unwrap(),
            denied: denied.contains(action),
        }
    };
    let asked: Vec<_> = actions.iter().chain(denied).map(asked).collect();
    let text = suggest(&serde_json::from_value(session).unwrap(), &before, &asked);
    let rules = load(&[source(&text)]).unwrap_or_else(|error| panic!("{error}\n{text}"));
    (text, Policy::new(&rules, &places(), |_| None).unwrap())
}

#[track_caller]
fn assert_opens(policy: &Policy, open: &[Action], shut: &[Action]) {
    open.iter().for_each(|it| assert_eq!(policy.judge(it).verdict, Allow, "{it:?}"));
    shut.iter().for_each(|it| assert_eq!(policy.judge(it).verdict, Ask, "{it:?}"));
}

#[test]
fn a_folder_is_opened_whole_only_if_it_was_made_and_filled() {
    let mkdir = |path| Action::MakeFolder { file: target(path), mode: 0o755 };
    let work = [
        mkdir("~/.out"),
        mkdir("~/.out/tool"),
        write("~/.out/tool/a"),
        mkdir("~/.config"),
        write("~/.config/toolrc"),
        write("~/old/log"),
        Action::Attributes { file: target("~/old"), change: Change::Mode(0o700) },
    ];
    let (_, after) = suggested(&work, &[]);
    assert_opens(&after, &work, &["~/.out/other", "~/.config/other", "~/old/other"].map(write));
    assert_opens(&after, &[write("~/.out/tool/b")], &[]);
}

#[test]
fn connections_are_opened_one_port_at_a_time() {
    let host = |host: &str, port| Action::ConnectHost { host: host.into(), port };
    let listen = |port| Action::Listen { port };
    let work =
        [tcp("[::1]:5432"), host("a.test", 443), host("listen", 1), listen(2), unix("/run/a*")];
    let others =
        [tcp("[::1]:22"), host("b.a.test", 443), host("a.test", 80), listen(1), unix("/run/ab")];
    assert_opens(&suggested(&work, &[]).1, &work, &others);
}

#[test]
fn a_request_is_opened_by_method_path_and_operation() {
    let work = [
        "POST https://a.test/v1/find?q=1",
        "PUT https://a.test/",
        "PUT https://a.test/@shop%2fcart",
        "GET http://b.test/a",
        "POST https://a.test/graphql mutation.add query",
    ];
    let undrafted = [
        "POST https://a.test/*",
        "POST https://a.test/a/../b",
        "POST https://a.test/v2/graphql",
        "UPGRADE https://a.test/live",
        "POST https://a.test/v1/keep?a",
    ];
    let others = [
        "DELETE https://a.test/v1/find",
        "POST https://a.test/v1/find/more",
        "POST http://a.test/v1/find",
        "PUT https://a.test/x",
        "POST https://a.test/graphql mutation.remove",
    ];
    let denied = [request("POST https://a.test/v1/%6beep?b")];
    let (_, after) = suggested(
        &[work, undrafted].concat().into_iter().map(request).collect::<Vec<_>>(),
        &denied,
    );
    assert_opens(&after, &work.map(request), &others.map(request));
    assert_opens(&after, &[], &undrafted.map(request));
}

#[test]
fn a_database_is_opened_only_for_changes_of_rows() {
    let rows = |host, name| statement(Effect::Rows, host, name);
    let work = [rows("::1", "test_*"), rows("db.test", "shop"), rows("/run/pg/.s.PGSQL.5432", "a")];
    let other = statement(Effect::Other, "db.test", "shop");
    let asked =
        [&work[..], &[other.clone(), rows("db.test", "live"), rows("db.test", "")]].concat();
    let (text, after) = suggested(&asked, &[rows("db.test", "live")]);
    assert_opens(&after, &work, &[other, rows("::1", "test_a"), rows("db.test", "live")]);
    assert!(text.contains("would allow any change"), "{text}");
}

#[test]
fn what_a_rule_or_a_person_stopped_is_left_out() {
    let hook = write("~/other/.git/hooks/pre-commit");
    let tree = Action::DeleteTree { file: target("~/old") };
    let asked =
        [hook, write("~/.bashrc"), write("~/.ssh/id_rsa"), run("/bin/npm", "npm publish"), tree];
    let (text, _) = suggested(&asked, &[write("~/old/keep"), tcp("192.0.2.1:443")]);
    assert!(text.lines().all(|line| line.is_empty() || line.starts_with('#')), "{text}");
    assert!(text.contains("rule git-hooks asks") && text.contains("it was denied"), "{text}");
}

const PIECES: &[&[u8]] = &[
    b"a",
    b"*",
    b"**",
    b"?",
    b"[a]",
    b"{a,b}",
    b"{workspace}",
    b"!",
    b"\\",
    b"\"",
    b"'",
    b"\n",
    b" ",
    b"#",
    b"~",
    b"\x1b",
    b"\xe2\x80\xae",
    b"\xc2\xa0",
    b"\xff",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, ..Default::default() })]

    #[test]
    fn any_name_stays_a_name(pieces in prop::collection::vec(prop::sample::select(PIECES), 1..4)) {
        let uses = |name: &[u8]| {
            let file = Target { path: Bytes([b"/srv/", name].concat()), folder: None, object: None };
            [
                Action::MakeFolder { file: file.clone(), mode: 0 },
                Action::ConnectUnix { socket: file },
                Action::ConnectAbstract { name: name.into() },
            ]
        };
        let name = pieces.concat();
        let (text, after) = suggested(&uses(&name), &[]);
        prop_assert!(text.lines().all(|line| printable(line) == line));
        if str::from_utf8(&name).is_ok() {
            assert_opens(&after, &uses(&name), &[]);
        }
        let longer = [&name[..], b"x"].concat();
        for other in [&b"a"[..], b"b", b"aa", b"a,b", &longer].into_iter().filter(|it| **it != name) {
            assert_opens(&after, &[], &uses(other));
        }
    }
}
