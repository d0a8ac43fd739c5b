//! What becomes of the caller's variables.

use vaultsudo_tests::Host;

use super::{NAMES, REAL, got_the_key, host, quietly, session};
use crate::site::Site;

#[test]
fn what_looks_secret_is_dropped_with_one_note_unless_it_is_kept() {
    let host = Host::new();
    let env = |options: &[&str], keep| {
        let plan = host.session(options, "env").env("VAULTSUDO_KEEP", keep);
        let plan = plan.env("AWS_SECRET_ACCESS_KEY", "hunter2").env("BOT", REAL);
        plan.env("TLS_KEY", "/etc/passwd").env("MAX_TOKENS", "9").start().succeeds()
    };
    let dropped = env(&[], "").mentions("TLS_KEY=/etc/passwd").mentions("MAX_TOKENS=9");
    assert!(!dropped.text().contains("hunter2") && !dropped.text().contains(REAL));
    assert_eq!(dropped.stderr.lines().count(), 1);
    dropped.mentions("dropped what looks secret: AWS_SECRET_ACCESS_KEY, BOT.").mentions("--keep");
    let kept =
        env(&["--keep", "BOT"], "A,AWS_SECRET_ACCESS_KEY").mentions("hunter2").mentions(REAL);
    assert_eq!(kept.stderr, "");
}

#[test]
fn a_stand_in_has_its_secrets_shape_and_is_the_same_in_each_session() {
    let host = Host::new();
    let print = || quietly(&host, host.session(&[], "printf %s $GH_TOKEN").env("GH_TOKEN", REAL));
    let first = print();
    assert!(first.stdout.starts_with("ghp_") && first.stdout.len() == REAL.len());
    assert_eq!((print().stdout, first.stderr), (first.stdout, String::new()));
}

#[test]
fn a_models_key_follows_its_base_url_and_no_request_asks() {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let post = r#"for name in api www; do
        curl -fsS -H "x-api-key: $ANTHROPIC_API_KEY" -d {} https://$name.shop.test/v1/messages; done"#;
    let plan = session(&host, post).env("ANTHROPIC_BASE_URL", "https://api.shop.test/v1");
    quietly(&host, plan.env("ANTHROPIC_API_KEY", REAL));
    assert_eq!(got_the_key(&site), [true, false]);
}

#[test]
fn a_key_that_an_agent_needs_and_cannot_be_swapped_is_kept_with_a_note() {
    let host = Host::new();
    let with = |options: &[&str], key, (name, value)| {
        host.session(options, "env").env(key, REAL).env(name, value).start().succeeds()
    };
    let base = |url| with(&[], "OPENAI_API_KEY", ("OPENAI_BASE_URL", url));
    base("http://127.0.0.1:4000/v1").mentions(REAL).mentions("holds the real OPENAI_API_KEY");
    assert!(!base("http://127.0.0.1.shop.test/v1").mentions("dropped").text().contains(REAL));

    let bedrock =
        |options| with(options, "AWS_SECRET_ACCESS_KEY", ("CLAUDE_CODE_USE_BEDROCK", "1"));
    bedrock(&["--profile", "claude"]).mentions(REAL).mentions("holds the real keys");
    assert!(!bedrock(&["--profile", "none"]).text().contains(REAL));
}

#[test]
fn a_variable_that_is_also_stored_leaves_no_copy() {
    let host = super::with_secret("api.shop.test");
    let script = format!("echo $SHOP_KEY $COPY {REAL}; grep -zc ^SHOP_KEY= /proc/$$/environ");
    let plan = host.session(&[], &script).env("SHOP_KEY", REAL).env("COPY", &format!("<{REAL}>"));
    let stand_in = host.works("printf %s $SHOP_KEY").stdout;
    assert_eq!(quietly(&host, plan).stdout, format!("{stand_in} <{stand_in}> {stand_in}\n1\n"));
}
