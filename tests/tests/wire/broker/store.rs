//! `vaultsudo secret`.

use vaultsudo_tests::{ALEX, Host, Job, ROOT, Signal, assert_mentions};

use super::{NAMES, REAL, add, got_the_key, quietly, session, with_secret};
use crate::site::Site;

#[test]
fn a_secret_is_its_users_outlasts_the_daemon_and_is_in_no_record() {
    let host = with_secret("GET api.shop.test/v1/**");
    host.stop_daemon(Signal::TERM);
    host.start_daemon();
    let site = Site::start(&host, &NAMES, "");
    let stand_in = host.works("printf %s $SHOP_KEY").stdout;
    let curl = format!("curl -fsS https://api.shop.test/v1/a?key={stand_in}");
    quietly(&host, session(&host, &curl));
    quietly(&host, session(&host, &curl).user(ALEX));
    assert_eq!(got_the_key(&site), [true, false]);

    let listed = host.bare("vaultsudo secret list; vaultsudo secret list --json").succeeds();
    assert!(!listed.mentions("SHOP_KEY\n  GET api.shop.test/v1/**").text().contains(REAL));
    host.command(&["vaultsudo", "secret", "remove", "SHOP_KEY"]).user(ALEX).start().fails();
    let search = "grep -rlsF -D skip $0 $VAULTSUDO_ROOT; true";
    let holders = |user| host.command(&["sh", "-c", search, REAL]).user(user).start().succeeds();
    assert_eq!(holders(ROOT).mentions("state/secrets/").stdout.lines().count(), 1);
    assert_eq!(holders(vaultsudo_tests::SAM).stdout, "");

    host.bare("vaultsudo secret remove SHOP_KEY").succeeds();
    assert_eq!(holders(ROOT).stdout, "");
    quietly(&host, session(&host, &format!("test -z \"$SHOP_KEY\" && {curl}")));
    assert_eq!(got_the_key(&site), [false]);
    assert_eq!(host.events("secret_added")[0]["to"][0], "GET api.shop.test/v1/**");
    assert_eq!(host.events("secret_removed")[0]["name"], "SHOP_KEY");
}

#[test]
fn a_running_session_loses_one_that_is_removed_or_replaced() {
    let host = with_secret("api.shop.test").with_file(".env", &format!("SHOP_KEY={REAL}"));
    let site = Site::start(&host, &NAMES, "");
    let script = r#"while read step; do
        curl -fsS -H "Authorization: $SHOP_KEY" https://api.shop.test/; echo "did $step."; done"#;
    let is_swapped = |job: &Job, step: &str| {
        job.send(&format!("{step}\n"));
        job.prints(&format!("did {step}."));
        got_the_key(&site) == [true]
    };
    let first = site.run(script);
    assert!(is_swapped(&first, "start"));
    host.stop_daemon(Signal::TERM);
    assert!(is_swapped(&first, "no daemon"));
    host.start_daemon();
    add(&host, "SHOP_KEY", "api.shop.test", REAL).succeeds();
    assert!(is_swapped(&first, "the same again"));
    host.bare("vaultsudo secret remove SHOP_KEY").succeeds();
    assert!(!is_swapped(&first, "removed"));

    add(&host, "SHOP_KEY", "api.shop.test", REAL).succeeds();
    let second = site.run(script);
    assert!(is_swapped(&second, "start") && !is_swapped(&first, "added again"));
    add(&host, "SHOP_KEY", "www.shop.test", REAL).succeeds();
    assert!(!is_swapped(&second, "bound elsewhere"));
}

#[test]
fn a_session_cannot_add_list_or_remove_one() {
    let host = with_secret("api.shop.test");
    for order in ["add SHOP_KEY --to www.shop.test <<< $SHOP_KEY", "list", "remove SHOP_KEY"] {
        host.run(&format!("vaultsudo secret {order}")).fails().mentions("nothing inside a session");
    }
    assert_eq!(host.events("trespass").len(), 3);
    host.bare("vaultsudo secret list").succeeds().mentions("* api.shop.test");
}

#[test]
fn bad_input_stores_nothing() {
    let host = Host::new();
    for (name, to, value, cause) in [
        ("A", "*", REAL, "name the host"),
        ("A", "http://a.test", REAL, "plain HTTP never"),
        ("A", "POST a.test/graphql query", REAL, "end the entry at its path"),
        ("../A", "a.test", REAL, "named as a variable"),
        ("A", "a.test", "short", "12 to 8192"),
        ("A", "a.test", &"x".repeat(8193), "12 to 8192"),
        ("A", "a.test", "two-long-lines\r\nX-Of: text", "one word"),
    ] {
        add(&host, name, to, value).fails().mentions(cause);
    }
    host.bare("vaultsudo secret add A").fails().mentions("--to api.example.com");
    host.bare("vaultsudo secret list").succeeds().mentions("no secrets");
    add(&host, "A", "a.test", &format!("\u{feff}{REAL}\r\n\r\n")).succeeds();
    host.works("test ${#A} = 40");
}

#[test]
fn a_terminal_does_not_show_the_value() {
    let host = Host::new();
    let job = host.command(&["vaultsudo", "secret", "add", "GH_TOKEN"]).on_terminal().start();
    job.prints("Value of GH_TOKEN: ").send(&format!("{REAL}\n"));
    let shown = job.succeeds().text();
    assert_mentions(&shown, "api.github.com");
    assert!(!shown.contains(REAL));
}
