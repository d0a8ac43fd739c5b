//! What raises an alert, and what each service is sent.

use serde_json::{Value, json};
use vaultsudo_tests::{ALEX, Host, Signal, Web, assert_mentions, wait_for, wait_until};

use super::sink::{Post, Sink};
use super::{ROUTING_KEY, VAULT, configure, receiver, signal_courier, text, write_settings};

const HOSTILE: &str = "<!channel> <@U1> & *b* \u{202e}\r\nActions: http, x";

fn types(posts: &[Post]) -> Vec<&str> {
    posts.iter().map(|it| text(&it.body["type"])).collect()
}

fn keys(object: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys
}

#[test]
fn a_request_reaches_each_service_as_text_and_its_link_approves_nothing() {
    let host = Host::new().with_file(&format!("~/old/{HOSTILE}"), "");
    let (sink, web) = (Sink::new(), Web::start(&host));
    let all = [
        receiver("hook", "webhook", &sink.url("/hook"), ""),
        receiver("chat", "slack", &sink.url("/slack"), ""),
        receiver("phone", "ntfy", &sink.url("/ntfy/mine"), "secret = 'tk_hush'"),
        receiver("pager", "pagerduty", &sink.url("/v2/enqueue"), "on = ['request']"),
    ];
    configure(&host, &all.concat());
    let rm = host.run("rm ~/old/*");
    let request = host.next_request();
    let link = web.url(&format!("/requests/{}", request.id));

    let [hook] = sink.first("/hook");
    let data = &hook.body["data"];
    assert_eq!((&data["link"], &data["hash"]), (&json!(link), &request.json["hash"]));
    assert_eq!(data["text"], request.summary);

    let [slack] = sink.first("/slack");
    let blocks = &slack.body["blocks"];
    assert_mentions(text(&blocks[0]["text"]["text"]), &format!("<{link}|Request {}", request.id));
    assert_eq!(blocks[1]["text"]["type"], "plain_text");
    assert_mentions(text(&blocks[1]["text"]["text"]), "&lt;!channel&gt; &lt;@U1&gt; &amp; *b*");
    assert_eq!(slack.body.to_string().matches('<').count(), 1, "only our link is markup");
    assert_eq!(slack.body.to_string().matches("*b*").count(), 1);

    let [ntfy] = sink.first("/ntfy/");
    assert_eq!(keys(&ntfy.body), ["click", "message", "priority", "tags", "title", "topic"]);
    assert_eq!((text(&ntfy.body["topic"]), text(&ntfy.body["click"])), ("mine", &*link));
    assert_mentions(text(&ntfy.body["message"]), &request.summary);
    assert_eq!(ntfy.headers["authorization"], "Bearer tk_hush");

    let [trigger] = sink.first("/v2/enqueue");
    let (event, payload) = (&trigger.body, &trigger.body["payload"]);
    assert_eq!([&event["routing_key"], &event["event_action"]], [ROUTING_KEY, "trigger"]);
    assert_eq!((text(&payload["severity"]), &payload["source"]), ("warning", &data["host"]));
    assert_mentions(text(&payload["summary"]), &request.summary);
    assert_eq!(event["links"][0]["href"], link);

    for Post { headers, body, .. } in [&hook, &slack, &ntfy, &trigger] {
        assert!(!format!("{headers:?}").to_lowercase().contains("actions"), "{headers:?}");
        assert!(!body.to_string().contains('\u{202e}'), "{body}");
    }

    let browser = web.browser();
    browser.open(&link);
    browser.shows("<!channel>");
    assert!(request.is_open());
    request.deny();
    rm.fails();

    let [_, closed] = sink.first("/hook");
    assert_eq!(
        [&closed.body["type"], &closed.body["data"]["outcome"]],
        ["request.closed", "denied"]
    );
    let [_, resolve] = sink.first("/v2/enqueue");
    let key = &event["dedup_key"];
    assert_eq!(
        resolve.body,
        json!({"routing_key": ROUTING_KEY, "event_action": "resolve", "dedup_key": key})
    );
}

#[test]
fn violations_and_a_freeze_page_and_a_drill_or_an_observed_question_does_not() {
    let (host, sink) = (Host::with_sentinel().with_setup("mkdir ~/vault"), Sink::new());
    host.write_policy("test.toml", VAULT);
    let all = [
        receiver("hook", "webhook", &sink.url("/hook"), ""),
        receiver("alex", "webhook", &sink.url("/alex"), &format!("uids = [{}]", ALEX.uid)),
        receiver("pager", "pagerduty", &sink.url("/pager"), "on = ['risk']"),
    ];
    configure(&host, &all.concat());
    host.cli(&["doctor"]).succeeds().mentions("receiver hook");
    host.session(&["--observe"], "touch ~/seen").start().succeeds();

    let job = host.run("for i in 1 2 3; do mkdir ~/vault/a; done; read");
    let paged = |action: &str| {
        let is_it = |it: &Post| {
            text(&it.body["dedup_key"]).contains("/frozen/") && it.body["event_action"] == action
        };
        wait_for(action, || sink.at("/pager").into_iter().find(is_it)).body
    };
    let frozen = paged("trigger");
    assert_eq!(frozen["payload"]["severity"], "critical");
    host.cli(&["resume", text(&frozen["payload"]["custom_details"]["session"])]).succeeds();
    assert_eq!(paged("resolve")["dedup_key"], frozen["dedup_key"]);
    job.send("\n");
    job.succeeds();

    wait_until("each violation", || {
        types(&sink.at("/hook")).iter().filter(|it| **it == "violation.never").count() == 3
    });
    let heard = sink.at("/hook");
    assert!(!types(&heard).iter().any(|it| it.starts_with("request")), "{:?}", types(&heard));
    assert!(heard.iter().any(|it| it.body["data"]["rule"] == "vault"));
    assert!(sink.at("/alex").is_empty());
    assert!(sink.at("/pager").iter().all(|it| !text(&it.body["dedup_key"]).contains("violation")));
}

#[test]
fn a_threshold_keeps_its_sum_through_restarts_and_clears_when_it_is_raised() {
    let (host, sink) = (Host::new().with_setup("mkdir ~/vault"), Sink::new());
    host.write_policy("test.toml", VAULT);
    let settings = |over: u32| {
        receiver("hook", "webhook", &sink.url("/hook"), "on = ['threshold']")
            + &format!("[[threshold]]\nname='no'\nmeasure='denials'\nover={over}\nwithin='1h'")
    };
    let violate = || host.run("mkdir ~/vault/a").fails();
    violate();
    configure(&host, &settings(2));
    host.stop_daemon(Signal::TERM);
    host.start_daemon();
    violate();
    signal_courier(&host, Signal::KILL);
    violate();
    let [passed] = sink.first("/hook");
    assert_eq!(
        passed.body["data"]["text"],
        "this machine had 3 denials within 1h, and the limit is 2"
    );

    write_settings(&settings(5));
    assert_eq!(types(&sink.first::<2>("/hook")), ["threshold.passed", "threshold.cleared"]);
}

#[test]
fn a_failure_is_tried_again_under_the_same_id_and_a_refusal_is_not() {
    let host = Host::new();
    let mut statuses = [503, 200, 400].into_iter();
    let sink = Sink::answering(move |_| statuses.next().unwrap_or(200));
    configure(&host, &receiver("hook", "webhook", &sink.url("/hook"), ""));
    host.denying(host.run("touch ~/a"));
    sink.first::<3>("/hook");
    host.run("vaultsudo alert test").fails().mentions("nothing inside a session");

    let posts = sink.first::<4>("/hook");
    let sent = ["request.opened", "request.opened", "request.closed", "violation.trespass"];
    assert_eq!(types(&posts), sent);
    let [first, again, next, _] = posts.map(|it| (it.headers["webhook-id"].clone(), it.body));
    assert!(first == again && first.0 != next.0);
}
