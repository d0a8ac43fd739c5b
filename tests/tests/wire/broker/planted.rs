//! What one session leaves in the project must not give the next a key.

use vaultsudo_tests::{Host, assert_mentions};

use super::dotenv::saved;
use super::{NAMES, REAL, add, got_the_key, host, quietly, session};
use crate::site::Site;

const ASK_BOTH: &str = r#". .env; for name in api.shop.test api.openai.com; do
    curl -fsS -H "Authorization: Bearer $OPENAI_API_KEY" https://$name/v1/models; done"#;

#[test]
fn a_base_url_in_a_file_moves_no_key_until_the_user_names_its_host() {
    let host = Host::new().with_policy(
        r#"rule = [{ name = "both", verdict = "allow", connect = ["api.shop.test:443", "api.openai.com:443"] }]"#,
    );
    let site = Site::start(&host, &["api.shop.test", "api.openai.com"], "");
    for url in ["http://localhost:4000", "http://api.shop.test", "https://api.shop.test/v1"] {
        host.bare("rm -f .env").succeeds();
        host.works(&format!("echo OPENAI_BASE_URL={url} > .env"));
        host.bare(&format!("echo OPENAI_API_KEY={REAL} >> .env")).succeeds();
        let output = quietly(&host, session(&host, &format!("cat .env; {ASK_BOTH}")));
        output.mentions("vaultsudo secret add OPENAI_API_KEY --to HOST");
        assert_eq!(got_the_key(&site), [false, true], "{url}");
    }
    add(&host, "OPENAI_API_KEY", "api.shop.test", REAL).succeeds();
    quietly(&host, session(&host, ASK_BOTH));
    assert_eq!(got_the_key(&site), [true, false]);
}

#[test]
fn nor_does_one_that_the_shell_may_have_loaded_from_there() {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let ask = r#"env; curl -fsS -H "Authorization: $OPENAI_API_KEY" https://api.shop.test/"#;
    let launch = |url| {
        quietly(&host, session(&host, ask).env("OPENAI_BASE_URL", url).env("OPENAI_API_KEY", REAL))
    };
    launch("https://api.shop.test");
    host.works("echo OPENAI_BASE_URL=https://api.shop.test > .env");
    launch("https://api.shop.test").mentions("does not follow OPENAI_BASE_URL");
    launch("http://localhost");
    launch("https://api.openai.com/v1").mentions("OPENAI_API_KEY=ghp_");
    assert_eq!(got_the_key(&site), [true, false, false, false]);
}

#[test]
fn a_key_with_no_host_is_hidden_all_the_same() {
    let host = Host::new().with_file(".env", &format!("AZURE_API_KEY={REAL}"));
    quietly(&host, host.session(&[], "cat .env")).mentions("no host may get it");
}

#[test]
fn a_false_key_that_overlaps_a_real_one_shows_nothing_of_it() {
    let padding = "p".repeat(40);
    let text = format!("GITHUB_PERSONAL_ACCESS_TOKEN={REAL}\nURL={padding}:{REAL}\n");
    let host = Host::new().with_file(".env", &text);
    let look = |key: &str| {
        host.write(".env.a", &format!("NPM_TOKEN='{key}'"));
        host.run("cat .env")
    };
    let plain = look("no-part-of-any-key").succeeds().stdout;
    // A right guess at a part changes nothing.
    for guess in ["GITHUB_PERSONAL_ACCESS_TOKEN=ghp_R3alR3alR3al", &REAL[..13], &REAL[9..30]] {
        assert_eq!(look(guess).succeeds().stdout, plain);
    }
    let refused = look(&format!("{padding}:ghp_")).exits(125).mentions("two keys overlap");
    assert!(!refused.text().contains(&REAL[4..]));
}

#[test]
fn the_links_to_a_file_with_keys_stay() {
    let host = Host::new().with_file("config/live/keys", &saved(REAL));
    host.bare("ln -s live config/now; ln -s config/now/keys .env").succeeds();
    let mut shell = host.shell();
    for change in [
        "rm .env",
        "mv .env gone",
        "ln -sfn other .env",
        "touch new; mv new .env",
        "rm config/now",
        "mv config/live config/gone",
        "mv config gone",
    ] {
        assert_mentions(&shell.fails(change), "with real keys");
    }
    shell.succeeds("touch config/new; mv config/new .; printf '\\nA=1' >> .env; env true");
    quietly(&host, host.session(&[], "cat config/live/keys")).mentions("A=1");
    host.bare("rm .env").succeeds();
    host.works("cat config/live/keys").mentions(REAL);
}

#[test]
fn so_does_one_that_only_a_launch_from_another_folder_needs() {
    let host = Host::new().with_file("web/.env", &saved(REAL));
    host.bare("git init -q; ln -s web/.env .env; ln -s .env web/.env.local").succeeds();
    let plan = host.session(&[], "rm .env.local && ! rm ../.env");
    quietly(&host, plan.cwd(host.path("web").to_str().unwrap())).mentions("with real keys");
    quietly(&host, host.session(&[], "cat web/.env"));
}

#[test]
fn a_hard_link_to_one_stops_the_launch() {
    let host = Host::new();
    host.works("touch .env; ln .env spy");
    host.bare(&format!("echo GH_TOKEN={REAL} >> .env; cat spy")).succeeds().mentions(REAL);
    host.run("cat spy").exits(125).mentions("has a hard link");
}
