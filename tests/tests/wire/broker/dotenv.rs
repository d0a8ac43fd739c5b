//! The project's `.env` files.

use vaultsudo_tests::{Host, wait_until};

use super::{NAMES, REAL, got_the_key, host, quietly, session};
use crate::site::Site;

pub fn saved(key: &str) -> String {
    format!("\u{feff}export GH_TOKEN = \"{key}\" # mine\r\n\r\nURL='x:{key}@y'\r\nPORT=80")
}

#[test]
fn it_shows_stand_ins_and_the_project_still_runs() {
    let host = host().with_file(".env", &saved(REAL));
    host.write(".env.local", &format!("# NPM_TOKEN={REAL}\nGITHUB_TOKEN={REAL}\n"));
    let site = Site::start(&host, &NAMES, "");
    let script = r#". .env.local; curl -fsS -u sam:$GITHUB_TOKEN https://api.github.com/user
        echo $GITHUB_TOKEN > stand-in; cp .env shown; cat .env.local"#;
    quietly(&host, session(&host, script)).mentions(".env shows stand-ins");
    assert_eq!(got_the_key(&site), [true]);
    assert_eq!(host.read("shown"), saved(host.read("stand-in").trim()));
}

#[test]
fn one_between_the_current_folder_and_the_top_is_covered() {
    let host = Host::new().with_file("apps/web/.env", &saved(REAL));
    host.bare("git init -q; mkdir apps/web/src").succeeds();
    quietly(
        &host,
        host.session(&[], "cat ../.env").cwd(host.path("apps/web/src").to_str().unwrap()),
    )
    .mentions("PORT=80");
}

#[test]
fn one_that_an_editor_replaces_from_outside_is_covered_again() {
    let host = Host::new().with_file(".env", &saved(REAL));
    let mut shell = host.shell();
    shell.run("true").unwrap();
    host.bare("sed -i s/80/81/ .env").succeeds();
    wait_until("the stand-in", || shell.run("cat .env").is_ok_and(|text| !text.contains(REAL)));
}

#[test]
fn one_with_no_known_key_is_left_alone() {
    let text = "\u{feff}export A='b'\r\nGH_TOKEN=${OTHER_TOKEN_NAME}\r\nNPM_TOKEN=\r\n";
    let host = Host::new().with_file(".env", text);
    let output = host.works("cat .env; echo C=d >> .env; sed -i s/=d/=e/ .env");
    assert_eq!(output.stdout + &output.stderr, text);
    assert_eq!(host.read(".env"), format!("{text}C=e\n"));
}

fn git_status_is_the_same_inside(setup: &str, is_hidden: bool) {
    let commit = "git -c user.name=Sam -c user.email=sam@shop.test commit -qm Start";
    let setup =
        setup.replace("COMMIT", commit).replace("SAVE", &format!("echo GH_TOKEN={REAL} > .env"));
    let host = Host::new().with_setup(&format!("git init -q; {setup}"));
    let status = "git status --short";
    assert_eq!(host.works(status).stdout, host.bare(status).succeeds().stdout);
    assert_eq!(host.works("cat .env").stdout.contains(REAL), !is_hidden);
}

cases! { git_status_is_the_same_inside:
    git_status_with_it_untracked("SAVE", true);
    git_status_with_a_template_committed("echo GH_TOKEN= > .env; git add .; COMMIT; SAVE", true);
    git_status_with_the_key_committed("SAVE; git add .; COMMIT", false);
}

#[test]
fn a_link_to_a_masked_file_shows_nothing_of_it() {
    let host = Host::new().with_file("~/.aws/keys", &format!("GH_TOKEN={REAL}\nB=hunter2"));
    host.works("ln -s ~/.aws/keys .env");
    host.bare("cat .env").succeeds().mentions("hunter2");
    let search = host.unasked("cat .env; grep -r B= $VAULTSUDO_ROOT/run/trust/disguises");
    assert!(!search.text().contains("hunter2"));
}

#[test]
fn one_that_cannot_be_searched_stops_the_launch() {
    for (hidden, mode) in [(".", "300"), ("config", "000"), ("config/keys", "000")] {
        let host = Host::new().with_file("config/keys", &saved(REAL));
        host.bare(&format!("ln -s config/keys .env; chmod {mode} {hidden}")).succeeds();
        let read = format!("chmod 700 {hidden}; cat .env");
        let refused = host.run(&read).exits(125).mentions("cannot search");
        assert!(!refused.text().contains(REAL), "{refused:?}");
        host.bare(&read).succeeds().mentions(REAL);
    }
}

#[test]
fn a_placeholder_is_no_key() {
    let text = "# GH_TOKEN: https://github.com/settings/tokens\nOPENAI_API_KEY=your-api-key-here\n\
        NPM_TOKEN=<paste-it-here>\nANTHROPIC_API_KEY=sk-ant-...\n";
    let host = Host::new().with_file(".env", text);
    let output = host.works("cat .env; echo C=d >> .env");
    assert_eq!(output.stdout + &output.stderr, text);
    host.write(".env", &format!("GH_TOKEN=<{REAL}>"));
    quietly(&host, host.session(&[], "cat .env"));
}
