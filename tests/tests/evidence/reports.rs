//! `audit report`. Its PDF is read back with poppler and qpdf.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use vaultsudo_audit::Chain;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Entry;
use vaultsudo_tests::{ALEX, Host, Job, ROOT, Signal, assert_mentions, wait_until};

use super::first_session;

const NAME: &str = "é日本;=1+1,\")Tj(";

/// A CSV report: each table's rows, with their cells by column.
struct Sheet(HashMap<String, Vec<HashMap<String, String>>>);

impl Sheet {
    fn read(host: &Host, path: &str) -> Self {
        let text = host.read(path);
        let (mut tables, mut titles) = (HashMap::<_, Vec<_>>::new(), csv::StringRecord::new());
        for row in
            csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).records()
        {
            let row = row.unwrap();
            let is_formula = |part: &str| part.starts_with(['=', '+', '-', '@']);
            assert!(!row.iter().flat_map(|cell| cell.split(';')).any(is_formula), "{row:?}");
            if titles.get(0) == row.get(0) {
                let cells = titles.iter().zip(&row).map(|(title, it)| (title.into(), it.into()));
                tables.entry(row[0].into()).or_default().push(cells.collect());
            } else {
                titles = row;
            }
        }
        Self(tables)
    }

    /// Each row as these columns, with a space between.
    fn rows(&self, table: &str, columns: &[&str]) -> Vec<String> {
        let cells = |row: &HashMap<_, String>| {
            Vec::from_iter(columns.iter().map(|column| row[*column].as_str())).join(" ")
        };
        self.0.get(table).into_iter().flatten().map(cells).collect()
    }

    #[track_caller]
    fn has(&self, figures: &[&str]) {
        let all = self.rows("report", &["name", "value"]);
        assert!(figures.iter().all(|it| all.contains(&it.to_string())), "{all:?}");
    }
}

/// The text of a PDF that qpdf finds no fault in. Whatever lies outside the margins is left out.
fn text(host: &Host, path: &str) -> String {
    let path = host.path(path);
    let script = r#"qpdf --check "$0" >&2 && pdftotext -raw -x 36 -y 0 -W 519 -H 820 "$0" -"#;
    let read = host.command(&["sh", "-c", script, path.to_str().unwrap()]).user(ROOT).start();
    read.succeeds().stdout
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

fn report(host: &Host, arguments: &str) -> Job {
    host.bare(&format!("vaultsudo audit report {arguments}"))
}

#[test]
fn a_report_sums_up_a_real_session_and_keeps_its_text_as_text() {
    let host = Host::with_sentinel().with_file("~/lib/.git/HEAD", "").with_file(".git/HEAD", "");
    host.write(&format!("~/{NAME}"), "");
    let script = "for n in 1 2 3; do : > ~/lib/$n; done; rm ~/*Tj*; mv .git gone; true";
    let job = host.run(script);
    let grant = host.next_request().id;
    host.cli(&["approve", &grant, "--for", "5m"]).succeeds();
    host.cli(&["deny", &host.next_request().id, "--note", "@SUM(1)"]).succeeds();
    job.succeeds();
    host.session(&[], "echo alexs-business").user(ALEX).start().succeeds();
    wait_until("both ends", || host.events("session_ended").len() == 2);

    let session = first_session(&host);
    report(&host, &format!("~/a.csv --session {session}")).succeeds().mentions("5 decision(s)");
    let sheet = Sheet::read(&host, "~/a.csv");
    sheet.has(&["version 1", "decisions 5", "grants_made 1", "violations 1"]);
    assert_eq!(sheet.rows("chain", &["status"]), ["verified"]);
    let outcomes = ["approved", "by_grant", "by_grant", "denied", "never"];
    assert_eq!(sheet.rows("decisions", &["outcome"]), outcomes);
    let denied = &sheet.rows("decisions", &["action", "note"])[3];
    assert_mentions(denied, "é日本;'=1+1,\")Tj( (0 B) '@SUM(1)");
    let answers = sheet.rows("approvers", &["approver", "approved", "denied", "grants"]);
    assert_eq!(answers, ["uid 0 (socket, peer credentials) 1 1 1"]);
    assert_eq!(sheet.rows("grants", &["grant", "uses"]), [format!("{grant} 2")]);
    assert_eq!(sheet.rows("violations", &["outcome", "rule", "count"]), ["never git-history 1"]);
    let peak = host.events("signal").pop().unwrap()["score"].to_string();
    assert_eq!(sheet.rows("risk", &["highest_level", "peak_score"]), [format!("elevated {peak}")]);

    report(&host, "~/a.PDF --since 1h").succeeds();
    let shown = text(&host, "~/a.PDF");
    assert_mentions(&squeezed(&shown), r#"delete~/é\u{65e5}\u{672c};=1+1,")Tj("#);
    for part in ["The chain verifies", "git-history", &session, &grant, "Page 1 of"] {
        assert_mentions(&shown, part);
    }
    assert!(!shown.contains("alexs-business"));
    host.cli(&["audit", "report", "/home/sam/all.csv"]).succeeds();
    assert_mentions(&host.read("~/all.csv"), "alexs-business");
}

#[test]
fn bad_input_writes_nothing_and_a_broken_chain_is_reported_as_broken() {
    let host = Host::new().with_file("~/a", "").with_file("~/b", "").with_file("old.csv", "keep");
    host.approving(host.run("rm ~/a; rm ~/b"));
    let before = host.tree("~/project");
    for (arguments, cause) in [
        ("a.txt", "must end in .pdf or .csv"),
        ("old.csv", "exists"),
        ("missing/a.pdf", "cannot write missing/a.pdf"),
        ("a.pdf --session nope", "no record of session nope"),
        ("a.csv --since 1h --until 2h", "earlier than"),
    ] {
        report(&host, arguments).exits(1).mentions(cause);
    }
    host.run("vaultsudo audit report a.pdf").fails().mentions("inside a session");
    assert_eq!(host.tree("~/project"), before);
    report(&host, "none.pdf --until 2020-01-01").succeeds().mentions("0 decision(s)");
    assert_mentions(&text(&host, "none.pdf"), "None");

    let segment = host.root().join("audit/00000000000000000001.jsonl");
    let changed = fs::read_to_string(&segment).unwrap().replacen("\"approved\"", "\"observed\"", 1);
    fs::write(segment, changed).unwrap();
    report(&host, "a.csv").exits(1).mentions("do not rely on it");
    let sheet = Sheet::read(&host, "a.csv");
    assert_eq!(sheet.rows("chain", &["status"]), ["failed", "unread"]);
    assert_eq!(sheet.rows("decisions", &["outcome"]), ["approved"]);
    host.stop_daemon(Signal::KILL);
    host.cli(&["audit", "report", "/home/sam/a.pdf"]).exits(1);
    assert_mentions(&text(&host, "~/a.pdf"), "The chain does not verify");
}

#[test]
fn a_long_history_loses_no_count_and_no_text_runs_off_the_page() {
    let host = Host::new();
    let mut chain = Chain::open(&Layout::under(Path::new("/srv/long"))).unwrap();
    let entry = |session: usize, event: Value| -> Entry {
        let entry = json!({"session": format!("s{session}"), "uid": 1000, "event": event});
        serde_json::from_value(entry).unwrap()
    };
    let trespass =
        |session, text: &str| entry(session, json!({"type": "trespass", "summary": text}));
    let work = |batch: u64, cost: Value| {
        let tokens = json!({"input": 500, "output": 80, "cache_read": 9000, "cache_write": 420});
        let spent = json!({
            "model": "=model", "tool": null, "replies": 1, "withheld": 0, "calls": 2, "blocked": 0,
            "tokens": tokens, "cost": cost,
        });
        entry(
            0,
            json!({
                "type": "activity", "batch": batch, "last": false, "runs": [], "connects": [],
                "changes": [], "models": [spent], "lost": {"runs": 3, "connects": 0, "changes": 0},
            }),
        )
    };
    let priced = json!({"microdollars": 1_250_001, "prices": "2026-01-01"});
    let mut entries = vec![
        work(1, priced.clone()),
        // Sent again after a crash.
        work(1, priced),
        work(2, Value::Null),
        entry(0, json!({"type": "grant_tally", "grant": "g", "uses": 40})),
        entry(0, json!({"type": "records_lost", "count": 1, "since": "2026-01-01T00:00:00Z"})),
        trespass(0, &format!("=cmd|start{}end", "ж".repeat(40_000))),
    ];
    entries.extend((0..2100).map(|number| trespass(number, &format!("try-{number}."))));
    chain.append(&entries).unwrap();
    for file in ["/home/sam/a.csv", "/home/sam/a.pdf"] {
        let command = host.command(&["vaultsudo", "audit", "report", file]).user(ROOT);
        command.env("VAULTSUDO_ROOT", "/srv/long").start().succeeds();
    }

    let sheet = Sheet::read(&host, "~/a.csv");
    sheet.has(&["decisions 2141", "violations 2101", "tokens 20000", "cost 1.250001"]);
    assert_eq!(sheet.rows("chain", &["status"]), ["verified", "lost"]);
    assert_eq!(sheet.rows("models", &["model", "unpriced_tokens"]), ["'=model 10000"]);
    let sessions = sheet.rows("sessions", &["session", "decisions", "commands"]);
    assert_eq!([&sessions[0], &sessions[1000]], ["s0 42 6", "* 1100 0"]);
    let actions = sheet.rows("decisions", &["action"]);
    assert!(actions.len() == 2102 && actions[1].len() < 32_767 && actions[1].ends_with("жend"));

    let shown = squeezed(&text(&host, "~/a.pdf"));
    for part in ["2,141", "$1.25", "Thesearethefirst2,000", "bytesleftout", r"\u{436}end"] {
        assert!(shown.contains(part), "{part}");
    }
    assert_eq!((shown.matches(r"\u{436}").count(), shown.matches("try-").count()), (293, 1998));
}
