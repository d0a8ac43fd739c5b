//! Reports through the API and the page. The `evidence` suite has what is in them.

use std::fs;

use serde_json::json;
use vaultsudo_tests::{Host, ROOT, Web, assert_mentions, wait_until};

#[test]
fn the_api_and_the_page_give_the_command_lines_report() {
    let host = Host::new().with_file("~/notes.txt", "");
    host.denying(host.run("rm ~/notes.txt"));
    wait_until("its end", || !host.events("session_ended").is_empty());
    let session = host.events("session_started")[0]["session"]["id"].take();
    let (session, web) = (session.as_str().unwrap(), Web::start(&host));
    let get = |query: &str| web.send_with(&web.token, &format!("GET /api/report?{query}"), "");

    let served = get(&format!("format=csv&session={session}"));
    assert_mentions(&served.head, "vaultsudo-chain: verified");
    host.bare(&format!("vaultsudo audit report a.csv --session {session}")).succeeds();
    let timeless = |text: &str| {
        Vec::from_iter(text.lines().filter(|it| !it.starts_with("report,made,")).map(String::from))
    };
    assert_eq!(timeless(&served.body), timeless(&host.read("a.csv")));
    assert_mentions(&served.body, ",denied,bash wants to delete ~/notes.txt");
    assert!(!get("format=csv&until=2020-01-01T00:00:00Z").body.contains("notes.txt"));
    for query in ["", "format=xls", "format=pdf&since=today", "format=pdf&q=a"] {
        get(query).is(400);
    }
    get("format=pdf&session=nope").is(404);

    let browser = web.browser();
    fs::create_dir("/tmp/saved").unwrap();
    browser.call(
        "Page.setDownloadBehavior",
        json!({"behavior": "allow", "downloadPath": "/tmp/saved"}),
    );
    let saved = |ending: &str| {
        let mut files = fs::read_dir("/tmp/saved").unwrap().map(|it| it.unwrap().path());
        files.any(|path| path.extension().is_some_and(|it| it == ending))
    };
    browser.open(&web.url(&format!("/sessions/{session}"))).click("Report").click("Save as PDF");
    wait_until("the PDF", || saved("pdf"));
    let read = host.command(&["sh", "-c", "pdftotext /tmp/saved/*.pdf -"]).user(ROOT).start();
    read.succeeds().mentions(&format!("Report on session {session}")).mentions("~/notes.txt");

    let segment = host.root().join("audit/00000000000000000001.jsonl");
    fs::write(&segment, fs::read_to_string(&segment).unwrap().replacen("notes", "other", 1))
        .unwrap();
    browser
        .click("Close")
        .click("Audit")
        .shows("newest first")
        .click("Report")
        .click("Save as CSV");
    browser.shows("Do not rely on this report");
    wait_until("the CSV", || saved("csv"));
    assert_eq!(browser.errors(), [""; 0]);
}
