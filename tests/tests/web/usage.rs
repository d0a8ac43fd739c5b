//! The totals. The `models` suite has those of tokens and cost.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use serde_json::json;
use vaultsudo_common::Digest;
use vaultsudo_tests::{Host, Web, wait_until};

/// Moves the records since the last call back in time, with each one's hash kept right.
fn age(host: &Host, days: u64, done: &mut usize) {
    let segment = host.root().join("audit/00000000000000000001.jsonl");
    let then = SystemTime::now() - Duration::from_secs(days * 86_400 + 3600);
    let text = fs::read_to_string(&segment).unwrap();
    let (whole, _) = text.rsplit_once('\n').unwrap();
    let mut lines: Vec<_> = whole.lines().map(String::from).collect();
    for line in &mut lines[*done..] {
        let time = line.find(r#""time":""#).unwrap() + 8;
        line.replace_range(time..time + 27, &humantime::format_rfc3339_micros(then).to_string());
        let body = &line[line.find(r#""body":"#).unwrap() + 7..line.len() - 1];
        let hash = Digest::of(body.as_bytes()).to_string();
        line.replace_range(9..73, &hash);
    }
    *done = lines.len();
    // In place, since the daemon may be adding a running session's work meanwhile.
    let mut file = File::options().write(true).open(segment).unwrap();
    file.write_all(lines.join("\n").as_bytes()).unwrap();
}

#[test]
fn a_day_far_above_the_agents_week_is_flagged() {
    let (host, mut done) = (Host::new(), 0);
    // It began before the eight days, and so the totals must look its agent up.
    let old = host.run("echo up; read; for n in {1..120}; do : > new-$n; done");
    old.says("up");
    for (count, (days, files)) in [(20, 500), (5, 10), (3, 30), (2, 20)].into_iter().enumerate() {
        host.works(&format!("for n in {{1..{files}}}; do : > {days}-$n; done"));
        wait_until("its end", || host.events("session_ended").len() > count);
        age(&host, days, &mut done);
    }
    let web = Web::start(&host);
    wait_until("the totals", || web.get("/usage")["complete"] == true);
    assert_eq!(web.get("/usage")["total"]["changes"], 60);
    old.send("\n");
    old.succeeds();
    wait_until("the new work", || web.get("/usage?days=1")["agents"][0]["changes"] == 120);

    let agent = &web.get("/baselines")["agents"][0];
    let changes = agent["measures"].as_array().unwrap().iter().find(|it| it["name"] == "changes");
    let spikes = [false, false, false, false, false, false, false, true];
    let days = [0, 0, 10, 0, 30, 20, 0, 120];
    assert_eq!(
        changes,
        Some(&json!({"name": "changes", "days": days, "spikes": spikes, "baseline": 20}))
    );
    let browser = web.browser();
    browser.click("Usage").shows("bash: the last 24 hours").shows("1 spike").shows("6×");
    assert_eq!(browser.errors(), [""; 0]);
}
