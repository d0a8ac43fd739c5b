//! The policy editor: on the page, through its API and in a terminal.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::{Value, json};
use vaultsudo_tests::{Browser, Host, Job, ROOT, Signal, Web, assert_mentions};

pub const FILE: &str = "~/.config/vaultsudo/policy.d/local.toml";
pub const NEVER: &str = "[[rule]]\nname = 'keep'\nverdict = 'never'\nwrite = ['~/notes']\n";
pub const ALLOW: &str = "[[rule]]\nname = 'free'\nverdict = 'allow'\nwrite = ['~/notes']\n";

/// Its chain has one deletion that Sam approved, and one, with a hostile name, that Sam denied.
fn with_history() -> Host {
    let host = Host::new().with_file("~/notes/a", "").with_file("~/notes/<h6>\u{202e}\x1b[2J", "");
    let job = host.run("rm ~/notes/a; rm ~/notes/*J");
    host.next_request().approve();
    host.next_request().deny();
    job.fails();
    host
}

/// The change with its review's seal, and that review.
fn reviewed(web: &Web, file: &str, text: &str) -> (Value, Value) {
    let previous = web.get(&format!("/policy/file?file={file}"))["hash"].take();
    let mut change = json!({"file": file, "previous": previous, "text": text});
    let review = web.post("/policy/review", change.clone()).is(200);
    change["seal"] = review["seal"].clone();
    (change, review)
}

#[track_caller]
fn refused(web: &Web, change: &Value, why: &str) {
    assert_mentions(&web.post("/policy/save", change.clone()).is(409).to_string(), why);
}

/// `policy edit`, with an editor that writes whatever is in `~/next`.
fn edit(host: &Host, text: &str, target: &str) -> Job {
    host.write("~/next", text);
    let command = host.command(&["vaultsudo", "policy", "edit", target]);
    command.env("EDITOR", "cp ~/next").on_terminal().start()
}

fn verdict(host: &Host) -> String {
    let explain = host.bare("vaultsudo policy explain --write ~/notes/a").succeeds();
    explain.stdout.split(' ').next().unwrap().into()
}

fn retype(browser: &Browser, text: &str) {
    browser.eval("document.querySelector('textarea').focus(), document.execCommand('selectAll')");
    browser.call("Input.insertText", json!({"text": text}));
}

#[test]
fn the_page_checks_replays_and_saves_and_leaves_loosening_to_a_terminal() {
    let host = with_history();
    let web = Web::start(&host);
    let browser = web.browser();
    browser.keys("6").shows("No change yet").keys("e").keys(&NEVER.replace("never", "deny"));
    browser.shows("Line 3: unknown verdict");
    assert_eq!(browser.eval("document.querySelector('.primary').disabled"), true);

    retype(&browser, NEVER);
    browser.shows("This only tightens").shows("Would have been tighter").shows("Delete ~/notes/a");
    // A request can be answered in between.
    browser.click("Queue").shows("Nothing is waiting").click("Policy").shows("This only tightens");
    assert!(!host.exists(FILE));
    let save = json!({"type": "keyDown", "key": "s", "modifiers": 2});
    browser.call("Input.dispatchKeyEvent", save);
    browser.until("document.activeElement.innerText === 'Save'");
    browser.keys("\n").shows("It is on record");
    assert_eq!(host.read(FILE), NEVER);
    host.run("touch ~/notes/b").fails().mentions("keep");

    browser.resize(360, 700);
    retype(&browser, ALLOW);
    browser
        .shows("may lift a never")
        .shows("A person denied this")
        .shows("<h6>\\u{202e}\\u{1b}[2J");
    assert_eq!(browser.eval("document.querySelector('h6')"), json!(null));
    assert_eq!(browser.eval("document.querySelector('main').scrollWidth"), 360);
    browser.click("Finish in a terminal");
    let command = browser.until("document.querySelector('dialog pre')?.innerText");
    let terminal = host.command(&["sh", "-c", command.as_str().unwrap()]).on_terminal().start();
    terminal.says("a person denied this").says("[s]ave");
    assert_eq!(host.read(FILE), NEVER);
    terminal.send("s\n");
    terminal.succeeds();
    browser.shows("It is on record").until("!document.querySelector('dialog')");
    host.works("touch ~/notes/b");

    retype(&browser, NEVER);
    browser.shows("This only tightens");
    host.write(FILE, &format!("# theirs\n{ALLOW}"));
    browser.click("Save").click("Close").click("Compare").shows("-# theirs");
    browser.click("Discard").click("Discard").shows("No change yet");
    assert_eq!(host.read(FILE), format!("# theirs\n{ALLOW}"));

    let saved = host.events("policy_saved");
    let how = saved.iter().map(|it| json!([it["saving"]["effect"], it["saving"]["by_token"]]));
    assert_eq!(Value::from_iter(how), json!([["tightens", true], ["lifts", false]]));
    assert_eq!(saved[1]["saving"]["previous"], saved[0]["saving"]["hash"]);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_token_alone_loosens_nothing() {
    let host = Host::new().with_file(FILE, NEVER).with_file(".vaultsudo.toml", "");
    host.works("true");
    let web = Web::start(&host);
    let project = "project/home/sam/project";
    for (file, text) in [
        ("user", String::new()),
        ("user", NEVER.replace("never", "ask")),
        ("user", format!("{NEVER}except = ['~/notes/a']")),
        ("user/other.toml", ALLOW.replace("notes", "other")),
        ("user/other.toml", "[sentinel]\ndenial = 0".into()),
        (project, ALLOW.replace("notes", "other")),
    ] {
        let (change, review) = reviewed(&web, file, &text);
        assert_eq!(review["needs"], "terminal", "{text}");
        refused(&web, &change, "a token with no password");
    }
    refused(&web, &reviewed(&web, "admin", NEVER).0, "only root");
    for (file, status) in [("user/../x.toml", 409), ("user/x", 409), ("project/tmp", 404)] {
        web.send_with(&web.token, &format!("GET /api/policy/file?file={file}"), "").is(status);
    }

    // Nor can it swap a change that its owner has handed over.
    let propose = |text| web.post("/policy/propose", reviewed(&web, "user", text).0).is(200);
    let command = propose("")["command"].take();
    propose(ALLOW);
    host.bare(command.as_str().unwrap()).fails().mentions("no change waits under that code");
    assert_eq!((verdict(&host), host.events("policy_saved").len()), ("never".into(), 0));

    drop(web.post("/policy/save", reviewed(&web, project, NEVER).0).is(200));
    assert_eq!(host.read(".vaultsudo.toml"), NEVER);
}

#[test]
fn a_token_cannot_bring_back_a_version_that_was_once_trusted() {
    let host = Host::new().with_file(".vaultsudo.toml", ALLOW);
    host.works("true");
    host.bare("vaultsudo policy trust --hash $(sha256sum < .vaultsudo.toml | cut -c-64)")
        .succeeds();
    host.write(".vaultsudo.toml", &ALLOW.replace("notes", "other"));
    let web = Web::start(&host);
    refused(&web, &reviewed(&web, "project/home/sam/project", ALLOW).0, "a token with no password");
    assert_eq!(verdict(&host), "ask");
    host.write(".vaultsudo.toml", ALLOW);
    assert_eq!(verdict(&host), "allow");
}

#[test]
fn root_follows_no_symlink_in_another_users_home() {
    let host = Host::new().with_setup("mkdir -p ~/.config/vaultsudo/policy.d");
    let host = host.with_file("~/next", NEVER);
    symlink("/home/roots", host.path(FILE)).unwrap();
    let script = "echo s | HOME=/home/sam EDITOR='cp /home/sam/next' vaultsudo policy edit user";
    let job = host.command(&["sh", "-c", script]).user(ROOT).start();
    job.fails().mentions("HOME is another user's");
    assert!(!host.exists("/home/roots"));

    let script = "echo s | HOME=/ EDITOR='cp /home/sam/next' vaultsudo policy edit project";
    let job = host.command(&["sh", "-c", script]).user(ROOT).cwd("/home/sam/project").start();
    job.fails().mentions("another user's folder");
    assert!(!host.exists(".vaultsudo.toml"));
}

#[test]
fn roots_token_only_tightens_too() {
    let host = Host::new();
    let web = Web::start_as(&host, ROOT);
    refused(&web, &reviewed(&web, "admin", ALLOW).0, "a token with no password");
    let replaced = NEVER.replace("keep", "private-keys");
    refused(&web, &reviewed(&web, "admin", &replaced).0, "a token with no password");
    assert_eq!(verdict(&host), "ask");
    web.post("/policy/save", reviewed(&web, "admin", NEVER).0).is(200);
    assert_eq!(verdict(&host), "never");

    // Any edit would break the signature.
    let (change, _) = reviewed(&web, "admin", &format!("# more\n{NEVER}"));
    fs::create_dir(host.root().join("signers.d")).unwrap();
    refused(&web, &change, "where it is signed");
}

#[test]
fn only_what_was_reviewed_is_saved_and_only_over_what_was_opened() {
    let host = Host::new().with_file("~/dotfiles/p.toml", "\u{feff}# mine\r\n");
    let host =
        host.with_setup("mkdir -p ~/.config/vaultsudo/policy.d; chmod 640 ~/dotfiles/p.toml");
    symlink(host.path("~/dotfiles/p.toml"), host.path(FILE)).unwrap();
    let web = Web::start(&host);
    assert_eq!(web.get("/policy/file?file=user")["text"], "# mine\n");
    let (change, _) = reviewed(&web, "user", NEVER);
    let with = |key: &str, value: Value| {
        let mut other = change.clone();
        other[key] = value;
        other
    };
    web.post("/policy/save", with("seal", Value::Null)).is(400);
    refused(&web, &with("text", NEVER.replace("notes", "other").into()), "not the change");
    refused(&web, &with("text", "[[rule".into()), "local.toml:1");
    host.write("~/dotfiles/p.toml", "\u{feff}# theirs\r\n");
    refused(&web, &change, "has changed since");
    let now = web.get("/policy/file?file=user")["hash"].take();
    refused(&web, &with("previous", now), "not the change");

    let (change, _) = reviewed(&web, "user", NEVER);
    host.stop_daemon(Signal::TERM);
    web.post("/policy/save", change.clone()).is(503);
    assert_mentions(&host.read(FILE), "theirs");
    host.start_daemon();
    let old = fs::File::open(host.path(FILE)).unwrap();
    web.post("/policy/save", change).is(200);
    assert_eq!(host.read("~/dotfiles/p.toml"), format!("\u{feff}{}", NEVER.replace('\n', "\r\n")));
    assert_eq!(host.path(FILE).metadata().unwrap().mode() & 0o777, 0o640);
    assert_mentions(&std::io::read_to_string(old).unwrap(), "theirs");
    assert_eq!(fs::read_dir(host.path(FILE).parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_terminal_edits_until_the_text_loads_and_keeps_it_if_the_file_has_changed() {
    let host = with_history();
    let job = edit(&host, &ALLOW.replace("allow", "permit"), "user");
    job.says("local.toml:3: unknown verdict").says("[e]dit again");
    host.write("~/next", ALLOW);
    job.send("s\ne\n");
    job.says("may loosen").says("<h6>\\u{202e}\\u{1b}[2J").says("[s]ave").send("s\n");
    assert!(!job.succeeds().stdout.contains(['\x1b', '\u{202e}']));
    assert_eq!(verdict(&host), "allow");

    let job = edit(&host, NEVER, "user");
    job.says("[s]ave");
    host.write(FILE, "# theirs");
    job.send("s\n");
    let said = job.fails().mentions("has changed since it was opened").stdout;
    let kept = said.split("Your text is in ").nth(1).unwrap().trim().trim_end_matches('.');
    assert_eq!([host.read(kept), host.read(FILE)], [NEVER, "# theirs"]);
    assert_eq!((verdict(&host), host.events("policy_saved").len()), ("ask".into(), 1));
}

#[test]
fn saving_trusts_your_own_rules_and_not_those_that_came_with_a_clone() {
    let host = Host::new();
    for (came, expected) in [(ALLOW, "ask"), ("# nothing\n", "allow")] {
        host.write(".vaultsudo.toml", came);
        let job = edit(&host, &format!("# edited\n{ALLOW}"), "project");
        job.says("[s]ave").send("s\n");
        assert_eq!(job.succeeds().stdout.contains("nobody has trusted"), expected == "ask");
        assert_eq!(verdict(&host), expected);
    }
}

#[test]
fn a_replay_judges_allowed_work_too_and_saves_nothing() {
    let host = with_history();
    host.works("mkdir src; touch src/a; /usr/bin/id -u");
    let never =
        "[[rule]]\nname = 'n'\nverdict = 'never'\nrun = ['id']\nwrite = ['{workspace}/src']";
    let replay = |text: &str| {
        host.write("~/new.toml", text);
        host.bare("vaultsudo policy replay --json ~/new.toml")
    };
    let text = format!("{ALLOW}{never}");
    let review: Value = serde_json::from_str(&replay(&text).succeeds().stdout).unwrap();
    let Value::Object(found) = &review["replay"] else { panic!("{review}") };
    assert_eq!([&found["looser"]["total"], &found["looser"]["listed"][0]["denied"]], [2, 1]);
    for summary in ["run /usr/bin/id -u", "change files in ~/project/src"] {
        assert_mentions(&found["tighter"].to_string(), summary);
    }
    let windows = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n").replace("never", "NEVER"));
    let same: Value = serde_json::from_str(&replay(&windows).succeeds().stdout).unwrap();
    assert_eq!(same["replay"], review["replay"]);
    replay("[[rule]]\nname = 1").fails().mentions("new.toml:2");
    replay(&"#".repeat(2 << 20)).fails().mentions("1 MiB");
    assert!(!host.exists("~/.config/vaultsudo/policy.d"));

    // Nobody else's history is theirs to see.
    fs::write("/tmp/new.toml", ALLOW).unwrap();
    let alex = host.command(&["vaultsudo", "policy", "replay", "/tmp/new.toml", "--as", "admin"]);
    alex.user(vaultsudo_tests::ALEX).start().succeeds().mentions("Of 0 recorded");
}

#[test]
fn a_session_reaches_no_part_of_the_editor() {
    let host = Host::new().with_file("new.toml", ALLOW);
    for order in ["edit", "edit project", "edit --proposed 0", "replay new.toml", "draft anything"]
    {
        let script = format!("echo s | EDITOR='cp new.toml' vaultsudo policy {order}");
        host.run(&script).fails().mentions("nothing inside a session may edit a policy");
    }
    assert_eq!(host.events("trespass").len(), 5);
    host.run("touch .vaultsudo.toml.new").fails().mentions("vaultsudo-itself");
    assert_eq!(verdict(&host), "ask");
    host.bare("echo s | EDITOR='cp ~/project/new.toml' vaultsudo policy edit").succeeds();
    assert_eq!(verdict(&host), "allow");
}
