//! The page, in Chromium.

use serde_json::json;
use vaultsudo_tests::{Browser, Host, Signal, Web, assert_mentions};

#[test]
fn requests_are_answered_by_mouse_and_by_keyboard() {
    let host = Host::new().with_file("~/a.txt", "").with_file("~/b.txt", "keep");
    let web = Web::start(&host);
    let browser = web.browser();
    browser.shows("Nothing is waiting");
    assert!(!browser.eval("location.href").to_string().contains("login"));

    let first = host.run("rm ~/a.txt");
    let hash = host.next_request().json["hash"].take();
    let button = browser.shows(hash.as_str().unwrap()).locate("Approve");
    // Another request moves no button, and takes nobody's place.
    let second = host.run("rm ~/b.txt");
    assert_eq!(browser.shows("delete ~/b.txt").locate("Approve"), button);
    browser.click_at(&button).shows("Approved").click_at(&button);
    first.succeeds();
    assert!(host.next_request().is_open());

    browser.keys("j").locate("Deny");
    browser.keys("dleave it\n").shows("Denied");
    second.fails().mentions("leave it");
    assert_eq!(host.read("~/b.txt"), "keep");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_link_opens_its_request_on_a_phone_after_login_and_approves_nothing() {
    let host = Host::new().with_file("~/old/a", "");
    let web = Web::start(&host);
    let _job = host.run("touch ~/old/b; sleep 600");
    let request = host.next_request();
    let browser = Browser::start(&[]);
    browser.resize(360, 700);
    browser.open(&web.url(&format!("/requests/{}", request.id))).shows("Sign in");
    assert!(!browser.text().contains("~/old"));
    browser.open(&web.link).shows(request.json["hash"].as_str().unwrap()).locate("Approve");
    assert!(request.is_open());
    assert_eq!(browser.eval("document.documentElement.scrollWidth"), 360);

    browser.click("5 min").click("Approve").shows("Approved");
    browser.click("Sessions").shows("create, change and move files in").click("Revoke");
    browser.shows("No grant is in force").click("touch ~/old/b").shows("May write");
    browser.click("Kill").click("Kill").shows("Ended");
    assert!(host.sessions().is_empty());
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn the_agents_text_stays_text_in_every_view() {
    const MARKUP: &str = "<img src=x onerror=document.title=1><h6>";
    let name = format!("{MARKUP}\u{202e}txt.exe\x1b[2J");
    let host = Host::new().with_file(&format!("~/{name}"), "");
    let web = Web::start(&host);
    let browser = web.browser();
    let _rm = host.run(&format!("rm ~/'{name}'"));
    let request = host.next_request();
    let session = format!("/sessions/{}", request.json["session"].as_str().unwrap());
    let asked = format!("/requests/{}", request.id);
    for (place, title) in
        [(&*asked, "Queue"), ("/live", "Live"), (&session, "Sessions"), ("/audit", "Audit")]
    {
        browser.open(&web.url(place)).until(&format!("document.title.includes('{title}')"));
        let text = browser.shows(&format!("{MARKUP}\\u{{202e}}txt.exe\\u{{1b}}[2J")).text();
        assert!(!text.contains(['\u{202e}', '\x1b']), "{place}");
        assert_eq!(browser.eval("document.querySelector('main img, h6')"), json!(null));
    }
    assert_eq!(browser.errors(), [""; 0]);
    // Were a view ever to try, the browser would refuse.
    let refusal = browser.try_eval("document.body.innerHTML = '<b>'").unwrap_err();
    assert_mentions(&refusal.to_string(), "TrustedHTML");
}

#[test]
fn another_site_can_neither_call_nor_frame_nor_rebind_the_page() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let web = Web::start(&host);
    let browser = web.browser();
    let _rm = host.run("rm ~/notes.txt");
    let request = host.next_request();
    let server = host.bare("exec python3 -um http.server --bind 127.0.0.1 3000");
    server.says("Serving");

    // Even with the token, which a dev server on `localhost` has no way to get.
    let deny = |mode: &str| {
        let (url, token) =
            (format!("http://{}/api/requests/{}/deny", web.host, request.id), &web.token);
        let options = format!(
            "method: 'POST', mode: '{mode}', headers: {{ authorization: 'Bearer {token}' }}"
        );
        browser.eval(&format!("fetch('{url}', {{ {options} }}).then((it) => it.ok, () => false)"))
    };
    browser.open("http://localhost:3000/").shows("Directory listing");
    assert_eq!(browser.eval("localStorage.length + document.cookie.length"), 0);
    assert_eq!([deny("cors"), deny("no-cors")], [false; 2]);
    browser.eval(&format!(
        "new Promise((onload) => document.body.append(
            Object.assign(document.createElement('iframe'), {{ src: '{}', onload }}))).then(() => 0)",
        web.url("/")
    ));
    assert_mentions(&browser.errors().concat(), "frame-ancestors");
    browser.open("http://rebound.example:7707/").shows("this server is http://localhost:7707");
    assert!(request.is_open());

    browser.open(&web.url("/")).shows("Connected");
    assert_eq!(deny("cors"), true);
}

#[test]
fn a_frozen_session_is_resumed_its_records_are_found_and_faults_are_shown() {
    let host = Host::with_sentinel().with_setup("mkdir ~/vault");
    host.write_policy("test.toml", "[[rule]]\nname = 'v'\nverdict = 'never'\nwrite = ['~/vault']");
    let web = Web::start(&host);
    let browser = web.browser();
    let job = host.run("for name in a b c; do mkdir ~/vault/$name; done; echo thawed; read");
    browser.keys("3").shows("Frozen").click("Frozen").shows("3 of 3").shows("Denial");
    browser.click("Resume");
    job.says("thawed");

    browser.keys("/").shows("The chain verifies").keys("VAULT make_folder").shows("vault/c");
    // A search that is still due would put its own words back in the address.
    browser.until("location.hash.endsWith('make_folder')");
    browser.until("!document.body.innerText.includes('Session started')");
    browser.open(&web.url("/audit?q=nowhere")).shows("No record matches");
    // Not while typing, when each new answer replaces the lines.
    browser.open(&web.url("/audit?q=make_folder"));
    browser.click("Never").shows(r#""type": "never""#);

    host.write_policy("broken.toml", "[[rule");
    browser.click("Live").shows("The last good policy stays in force");
    host.stop_daemon(Signal::TERM);
    browser.shows("Cannot reach the daemon");
    host.start_daemon();
    browser.shows("Connected").eval("document.querySelector('button.out').click()");
    browser.shows("Sign in").open(&web.link).shows("This link has been used");
    assert_eq!(browser.errors(), [""; 0]);
}
