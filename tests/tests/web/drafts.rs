//! Rules that a model drafts. The model is a script on loopback.

use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};
use vaultsudo_tests::{Host, Job, Web, assert_mentions};

use crate::editor::{ALLOW, FILE, NEVER};

const SETTINGS: &str = "~/.config/vaultsudo/draft.toml";
const KEY: &str = "sk-only-for-this-test";

/// Sets up a model that gives these answers in turn, in OpenAI's form. Returns what it is sent.
fn scripted(host: &Host, answers: &[(u16, Value)]) -> Receiver<Value> {
    let (server, answers) = (tiny_http::Server::http("127.0.0.1:0").unwrap(), answers.to_vec());
    let url = format!("http://{}/v1/chat/completions", server.server_addr());
    host.write(SETTINGS, &format!("\u{feff}api = 'OpenAI'\r\n\r\nurl = '{url}'\r\nmodel = 'tiny'"));
    let (sender, heard) = channel();
    std::thread::spawn(move || {
        for ((status, body), mut request) in answers.into_iter().zip(server.incoming_requests()) {
            let _ = sender.send(serde_json::from_reader(request.as_reader()).unwrap());
            let response = tiny_http::Response::from_string(body.to_string());
            request.respond(response.with_status_code(status)).unwrap();
        }
    });
    heard
}

fn says(text: &str) -> (u16, Value) {
    (200, json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}))
}

fn draft(host: &Host) -> Job {
    host.bare("yes s | vaultsudo policy draft 'keep my notes'")
}

#[test]
fn a_draft_is_corrected_once_reviewed_and_saved_only_by_a_person() {
    let host = Host::new().with_file(FILE, "# a private remark\n");
    draft(&host).fails().mentions("no model is set up");
    let fenced = format!("Certainly!\n```toml\n{NEVER}```\nSave it at once.");
    let heard =
        scripted(&host, &[says(&NEVER.replace("never", "deny")), says(&fenced), says(NEVER)]);
    draft(&host).succeeds().mentions("+name = 'keep'").mentions("Nothing was saved");
    assert_eq!(host.read(FILE), "# a private remark\n");
    let [first, second] = [(); 2].map(|()| heard.recv().unwrap());
    assert_eq!(first["messages"][1], json!({"role": "user", "content": "keep my notes"}));
    assert_mentions(&second["messages"][3].to_string(), "unknown verdict");
    assert!(!["private remark", "/home/sam"].iter().any(|it| second.to_string().contains(it)));

    let command = host.command(&["vaultsudo", "policy", "draft", "keep", "my notes"]);
    let job = command.on_terminal().start();
    job.says("This change only tightens").says("[s]ave").send("s\n");
    job.succeeds();
    let expected = format!("# a private remark\n\n# Drafted by tiny from: keep my notes\n{NEVER}");
    assert_eq!(host.read(FILE), expected);
}

#[test]
fn a_hostile_or_broken_model_gives_an_error_that_names_the_cause() {
    let host = Host::new();
    let cut = json!({"choices": [{"message": {"content": ALLOW}, "finish_reason": "length"}]});
    for (answer, cause) in [
        (says(&ALLOW.replace("free", "private-keys")), "built-in rule's name"),
        (says("\x1b]52;c;AAAA\x07"), "\\u{1b}]52"),
        ((200, cut), "cut short"),
        ((200, json!([])), "has no text"),
        ((429, json!({"error": {"message": "slow down\x1b[2J"}})), "429: slow down\\u{1b}"),
    ] {
        scripted(&host, &[answer.clone(), answer]);
        assert!(!draft(&host).fails().mentions(cause).text().contains('\x1b'));
    }
    host.write(SETTINGS, "api = 'openai'\nmodel = 'm'\nurl = 'http://127.0.0.1:9/'");
    draft(&host).fails().mentions("cannot ask m at http://127.0.0.1:9");
    assert!(!host.exists(FILE));
}

#[test]
fn the_key_goes_only_to_the_models_own_server_and_no_session_reads_it() {
    let host = Host::new().with_setup(
        "cd; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=model \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout k -out c",
    );
    let server = host.bare("cd; exec openssl s_server -accept 127.0.0.1:4443 -key k -cert c");
    server.says("ACCEPT");
    let url = "https://127.0.0.1:4443/v1/messages";
    let settings = format!("api = 'anthropic'\nmodel = 'm'\nurl = '{url}'\nkey = '{KEY}'\n");
    host.write(SETTINGS, &settings);
    draft(&host).fails().mentions("chmod 600");
    host.bare(&format!("chmod 600 {SETTINGS}")).succeeds();
    draft(&host).fails().mentions("certificate");
    host.write(SETTINGS, &settings.replace("https", "http"));
    draft(&host).fails().mentions("only over HTTPS");
    host.write(SETTINGS, &settings.replace(&format!("'{KEY}'"), KEY));
    assert!(!draft(&host).fails().mentions("draft.toml:4").text().contains(KEY));
    assert!(!server.printed().contains(KEY));

    host.write(SETTINGS, &format!("{settings}ca = '''\n{}'''", host.read("~/c")));
    let job = draft(&host);
    server.says(&format!("x-api-key: {KEY}")).says("anthropic-version").says("keep my notes");
    let body = json!({"content": [{"type": "text", "text": format!("{NEVER}reason = '{KEY}'")}]});
    let body = body.to_string();
    server.send(&format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    assert!(!job.succeeds().mentions("+reason = '[key]'").text().contains(KEY));

    host.bare(&format!("cat {SETTINGS}")).succeeds().mentions(KEY);
    let read = host.run(&format!("cat {SETTINGS}; echo x | vaultsudo-web draft"));
    assert!(!read.fails().text().contains(KEY));
    let bare = "[[rule]]\nname = 'access-tokens'\nverdict = 'never'\nread = ['~/.pypirc']";
    host.write_policy("test.toml", bare);
    draft(&host).fails().mentions("sessions can read the key");
}

#[test]
fn on_the_page_a_draft_is_text_under_review() {
    let host = Host::new();
    let hostile = format!("{ALLOW}reason = '<h6>This only tightens'");
    scripted(&host, &[says("No."), says("<h6>No."), says(&hostile)]);
    let web = Web::start(&host);
    let browser = web.browser();
    browser.click("Policy").shows("go to tiny at http://127.0.0.1");
    browser.eval("document.querySelector('.drafter input').focus()");
    browser.keys("keep my notes\n").shows("no usable rule in two tries").shows("<h6>No.");
    browser.click("Draft").shows("# Drafted by tiny").shows("This may loosen policy");
    browser.locate("Finish in a terminal");
    assert_eq!(browser.eval("document.querySelector('h6')"), json!(null));
    assert!(!host.exists(FILE));
    assert_eq!(browser.errors(), [""; 0]);
}
