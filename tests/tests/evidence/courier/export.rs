//! OTLP through outages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use vaultsudo_tests::{Host, Signal, wait_until};

use super::sink::Sink;
use super::{chain, configure, receiver, text};

fn logs(body: &Value) -> &[Value] {
    body["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().unwrap()
}

/// The chain's lines that were accepted, each once.
fn taken(sink: &Sink) -> Vec<String> {
    let mut lines = BTreeMap::new();
    for post in sink.at("/v1/logs").iter().filter(|it| it.status == 200) {
        for log in logs(&post.body) {
            let all = log["attributes"].as_array().unwrap();
            let find = |key: &str| Some(&all.iter().find(|it| it["key"] == key)?["value"]);
            if let (Some(seq), Some(line)) = (find("vaultsudo.seq"), find("vaultsudo.record")) {
                let seq: u64 = text(&seq["intValue"]).parse().unwrap();
                lines.insert(seq, text(&line["stringValue"]).to_owned());
            }
        }
    }
    lines.into_values().collect()
}

#[test]
fn no_record_is_lost_to_an_outage_a_crash_or_a_size_limit() {
    let host = Host::new();
    let is_down = Arc::new(AtomicBool::new(false));
    let outage = is_down.clone();
    let sink = Sink::answering(move |body| match logs(body).len() {
        _ if outage.load(Ordering::SeqCst) => 503,
        ..=2 => 200,
        _ => 413,
    });
    let more = "export = 'records'\nheaders.X-Key = 'hush'";
    configure(&host, &receiver("fleet", "otlp", &sink.url(""), more));
    wait_until("the first records", || taken(&sink) == chain(&host));

    is_down.store(true, Ordering::SeqCst);
    host.approving(host.run("touch ~/a"));
    wait_until("a failure", || sink.at("/v1/logs").iter().any(|it| it.status == 503));
    host.stop_daemon(Signal::KILL);
    is_down.store(false, Ordering::SeqCst);
    host.start_daemon();

    wait_until("the rest", || taken(&sink) == chain(&host));
    let posts = sink.at("/v1/logs");
    assert!(posts.iter().any(|it| it.status == 413));
    assert!(posts.iter().all(|it| it.headers["x-key"] == "hush"));
}

#[test]
fn a_record_that_is_refused_takes_no_other_with_it() {
    let host = Host::new();
    let sink = Sink::answering(|body| if body.to_string().contains("poison") { 400 } else { 200 });
    host.denying(host.run("touch ~/poison"));
    configure(&host, &receiver("fleet", "otlp", &sink.url(""), "export = 'records'"));
    wait_until("every other record", || {
        taken(&sink) == Vec::from_iter(chain(&host).into_iter().filter(|it| !it.contains("poison")))
    });
    let refused = sink.at("/v1/logs").remove(0);
    assert!(refused.status == 400 && logs(&refused.body).len() > 1);
}
