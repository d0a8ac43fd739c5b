//! What a session changed, and undoing it.

use serde_json::json;
use vaultsudo_tests::{Host, Web, assert_mentions, wait_for};

fn latest(web: &Web) -> String {
    wait_for("the session to end", || {
        Some(web.get("/sessions?ended=true")[0]["id"].as_str()?.into())
    })
}

#[test]
fn changes_are_shown_with_their_diff_and_undone() {
    let host = Host::new().with_file("a.txt", "before\n").with_file("b.txt", "keep\n");
    let web = Web::start(&host);
    host.works("echo '<h6>after' > a.txt; rm b.txt");
    let browser = web.browser();
    browser.open(&web.url(&format!("/sessions/{}", latest(&web))));
    browser.click("Modified").shows("-before").shows("+<h6>after");
    browser.click("Undo…").shows("Undo 2 changes?").click("Cancel");
    assert!(!host.exists("b.txt"));
    browser
        .click("Undo…")
        .shows("Restore")
        .click("Undo")
        .shows("Undone.")
        .shows("No change is left");
    assert_eq!([host.read("a.txt"), host.read("b.txt")], ["before\n", "keep\n"]);
    assert_eq!(host.events("undo").len(), 1);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn only_the_plan_that_was_shown_is_carried_out() {
    let host = Host::new().with_file("a.txt", "before").with_file("b.txt", "keep");
    let web = Web::start(&host);
    host.works("echo after > a.txt; rm b.txt");
    let undo = format!("/sessions/{}/undo", latest(&web));
    let shown = web.get(&undo);
    host.write("a.txt", "the user's own");
    let refusal = web.post(&undo, json!({"hash": shown["hash"]})).is(409);
    assert_mentions(&refusal.to_string(), "the plan has changed");
    assert!(!host.exists("b.txt"));

    assert_eq!(web.post(&undo, json!({"hash": web.get(&undo)["hash"]})).is(200)["left"], 1);
    assert_eq!([host.read("a.txt"), host.read("b.txt")], ["the user's own", "keep"]);
    let forced = web.get(&format!("{undo}?force=true"));
    web.post(&undo, json!({"hash": forced["hash"], "force": true})).is(200);
    assert_eq!(host.read("a.txt"), "before");
    web.send_with(&web.token, "GET /api/sessions/..%2F0/changes", "").is(404);
}
