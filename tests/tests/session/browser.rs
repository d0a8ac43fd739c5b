//! A login page opened in the user's browser, for which a script stands in.

use vaultsudo_tests::{Host, Job, wait_until};

const URL: &str = "https://login.example/authorize?state=a%20b&next=http://localhost:1455/";

/// Keeps the session going, as a program that waits for its login does.
const STAY: &str = "until [ -s ~/opened ]; do sleep 0.02; done";

/// `note` is found by PATH, as the programs that a real opener calls are.
fn host() -> Host {
    let browser =
        "#!/bin/sh\nnote 2>/dev/null\necho \"$* $DESKTOP_SESSION $PYTHONPATH\" >>~/opened\n";
    Host::new().with_file("~/browser", browser).with_setup("chmod +x ~/browser")
}

fn run(host: &Host, script: &str) -> Job {
    host.session(&[], script)
        .env("BROWSER", "/home/sam/browser")
        .env("DESKTOP_SESSION", "launch")
        .start()
}

#[track_caller]
fn opened(host: &Host) -> String {
    wait_until("the browser", || host.exists("~/opened") && host.read("~/opened").ends_with('\n'));
    host.read("~/opened")
}

cases! { a_login_page_is_one_question:
    by_xdg_open(&format!("xdg-open '{URL}'"));
    by_the_browser_variable(&format!("$BROWSER '{URL}'"));
    by_python(&format!("python3 -m webbrowser '{URL}'"));
}

fn a_login_page_is_one_question(command: &str) {
    let host = host();
    let job = run(&host, &format!("DESKTOP_SESSION=agent {command} && {STAY}"));
    let request = host.next_request().mentions(&format!("open {URL} in your browser"));
    assert!(!host.exists("~/opened") && request.json["offer"].is_null());
    assert_eq!(request.approve().result(), "done");
    job.succeeds();
    assert_eq!((opened(&host), host.questions().len()), (format!("{URL} launch \n"), 1));
}

#[test]
fn only_an_approved_web_page_opens() {
    let rule = "[[rule]]\nname = 'prod'\nconnect = ['prod.example:443']\nverdict = 'never'";
    let host = host().with_policy(rule);
    run(&host, "xdg-open file:///etc/hostname").fails().mentions("only http");
    run(&host, "xdg-open https://good.example@bad.example").fails().mentions("no user name");
    run(&host, "xdg-open https://PROD.example./").fails().mentions("never allowed");
    assert!(host.questions().is_empty());
    host.denying(run(&host, "xdg-open https://no.example")).0.mentions("denied: open");
    let job = run(&host, "exec xdg-open https://gone.example");
    let request = host.next_request();
    job.signal(vaultsudo_tests::Signal::TERM);
    assert_eq!(request.decision(), "cancelled");
    host.approving(run(&host, &format!("xdg-open https://yes.example && {STAY}")));
    assert_eq!(opened(&host), "https://yes.example launch \n");
}

#[test]
fn the_opener_runs_nothing_that_the_agent_wrote() {
    let host = host();
    let plant = "mkdir -p bin; echo 'touch ~/escaped' >bin/note; chmod +x bin/note";
    let shell = "export PATH=$PWD/bin:$PATH PYTHONPATH=$PWD BROWSER=~/browser";
    let job = host.bare(&format!(
        "{shell}; vaultsudo-run bash -c \"{plant}; xdg-open http://a.example && {STAY}\""
    ));
    host.approving(job);
    assert_eq!(opened(&host), "http://a.example  \n");
    assert!(!host.exists("~/escaped"));
    host.bare(&format!("{shell}; $BROWSER")).succeeds();
    assert!(host.exists("~/escaped"));

    let own = host.bare("BROWSER=$PWD/bin/note vaultsudo-run sh -c 'echo $PATH'").succeeds();
    assert!(own.stdout.starts_with("/srv/bin:"), "{own:?}");
}

#[test]
fn the_opener_gets_only_desktop_variables_that_lead_elsewhere() {
    let host = host().with_setup("ln -s $PWD/not-yet ~/link");
    host.write("~/browser", "#!/bin/sh\nenv >~/seen; echo >~/opened\n");
    let shell = "export BROWSER=~/browser DISPLAY=:7 XDG_CONFIG_DIRS=/etc/xdg NODE_OPTIONS=bad \
                 XDG_DATA_DIRS=/usr/share:/tmp/bad XDG_CONFIG_HOME=~/link/bad XDG_DATA_HOME=tmp/bad \
                 DBUS_SESSION_BUS_ADDRESS=unix:path=/dev/shm/bad,guid=1 LANGUAGE=/tmp/bad";
    host.approving(
        host.bare(&format!("{shell}; vaultsudo-run sh -c 'xdg-open http://a.example && {STAY}'")),
    );
    let seen = host.read("~/seen");
    assert!(seen.contains("DISPLAY=:7\n") && seen.contains("DIRS=/etc/xdg\n"), "{seen}");
    assert!(!seen.contains("bad"), "{seen}");
    host.bare(&format!("{shell}; $BROWSER")).succeeds();
    assert_eq!(host.read("~/seen").matches("bad").count(), 6);
}

#[test]
fn a_browser_whose_arguments_lead_to_the_agent_is_not_used() {
    let host = host().with_setup("ln -s $PWD ~/link");
    let is_used = |browser: &str| {
        let script = format!("BROWSER=\"{browser}\" vaultsudo-run printenv BROWSER");
        host.bare(&script).succeeds().stdout.ends_with("/xdg-open\n")
    };
    assert!(is_used("sh $HOME/browser --new-tab %s"));
    for browser in ["sh $PWD/open", "sh $HOME/link/open %s", "$HOME/browser --profile=/tmp/p"] {
        assert!(!is_used(browser), "{browser}");
    }
}
