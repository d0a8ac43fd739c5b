//! The web page over a long chain, in real Chromium, and the commands that read that chain.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use vaultsudo_audit::Chain;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Entry;
use vaultsudo_tests::Browser;

use super::contender::vaultsudo;
use super::report::{heading, median, outcomes_at};
use super::stage::{Medium, Stage, numbers, time};
use crate::daemon::Daemon;

const SESSIONS: usize = 90;
const RECORDS_EACH: usize = 1000;
/// A tenth of the chain is one session, since no bundle holds a million records.
const LONG_SESSION: (&str, usize) = ("longlong", 10_000);

/// Gives the milliseconds until a search has 50 records, or has reached the oldest.
const SEARCH: &str = "async (query) => {
    const [{ get }, began] = [await import('/api.js'), performance.now()];
    for (let found = 0, before = ''; ; ) {
        const { records, next } = await get(`/audit?${query}${before}`);
        [found, before] = [found + records.length, `&before=${next}`];
        if (found >= 50 || next === null) return performance.now() - began;
    }
}";

const REPORT: &str = "import('/api.js').then(({ call }) => call('/report?format=csv'))
    .then((answer) => answer.blob()).then((file) => file.size)";
const RULE: &str = "[[rule]]\nname = 'tests'\nrun = ['cargo test']\nverdict = 'ask'\n";

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    fill(stage)?;
    let _daemon = stage.daemon()?;
    let browser = Browser::start(&[]);
    let mut command = stage.root.command("vaultsudo");
    let (mut server, began) =
        (Daemon(command.arg("web").stdout(Stdio::piped()).spawn()?), Instant::now());
    let printed = BufReader::new(server.0.stdout.as_mut().context("no output")?).lines();
    let link =
        printed.map_while(Result::ok).find(|line| line.contains("http")).context("no link")?;
    browser.open(link.trim()).shows("Connected");
    let early = opening(&browser)?;
    while browser.eval("import('/api.js').then(({ get }) => get('/usage'))")["complete"] != true {
        std::thread::sleep(Duration::from_millis(250));
    }
    println!("\nThe totals took {:.1} s to fill.", began.elapsed().as_secs_f64());

    let typical = |step: &dyn Fn() -> Result<f64>| -> Result<Option<f64>> {
        Ok(Some(median((0..rounds).map(|_| step()).collect::<Result<_>>()?)))
    };
    let search = |query| typical(&|| number(browser.eval(&format!("({SEARCH})('{query}')"))));
    outcomes_at(
        stage.scale,
        &[
            ("opening the page while the totals fill, ms", 500.0, Some(early)),
            ("opening it afterwards, ms", 500.0, typical(&|| opening(&browser))?),
            ("searching for a common word, ms", 500.0, search("q=cargo")?),
            ("searching for a word in only the oldest records, ms", 500.0, search("q=shop-0000")?),
            ("searching for types that no record has, ms", 500.0, search("type=frozen,resumed")?),
            (
                "from the start of `rm` to its request on the page, ms",
                100.0,
                typical(&|| arrival(stage, &browser))?,
            ),
            ("the server's peak memory, MB", 50.0, Some(super::chain::peak(server.0.id())?)),
        ],
    );
    reviews(stage, &browser)
}

/// What goes through the whole chain, once each.
fn reviews(stage: &Stage, browser: &Browser) -> Result<()> {
    let folder = stage.scratch("reviews")?;
    fs::write(folder.join("rules.toml"), RULE)?;
    heading(&["s"]);
    let (session, key) = (LONG_SESSION.0, "audit.pub");
    fs::copy(Layout::under(&stage.root.0).public_key(), folder.join(key))?;
    for words in [
        "audit log",
        "audit log --jsonl",
        "audit log --verdict denied",
        "audit verify",
        &format!("audit export long.bundle --session {session}"),
        &format!("audit verify long.bundle --key {key}"),
        "audit report all.pdf",
        "audit report all.csv",
        "policy replay rules.toml",
    ] {
        let mut command = stage.root.command("vaultsudo");
        let taken = time(command.args(words.split(' ')).current_dir(&folder))?;
        println!("| `vaultsudo {words}` | {:.2} |", taken / 1e3);
    }
    let began = Instant::now();
    browser.eval(REPORT);
    println!("| `GET /api/report`, as CSV | {:.2} |", began.elapsed().as_secs_f64());
    Ok(())
}

fn number(value: Value) -> Result<f64> {
    value.as_f64().context("the page gave no number")
}

/// A promise of the time, on `clock`, at which the page first has such an element.
fn seen(selector: &str, clock: &str) -> String {
    format!(
        "new Promise((done) => new MutationObserver(() => document.querySelector('{selector}')
            && done({clock}.now())).observe(document, {{ childList: true, subtree: true }}))"
    )
}

/// From the navigation to the latest records on the page.
fn opening(browser: &Browser) -> Result<f64> {
    let source = json!({"source": format!("window.opened = {}", seen(".record", "performance"))});
    browser.call("Page.enable", json!({}));
    let script = browser.call("Page.addScriptToEvaluateOnNewDocument", source);
    browser.open("about:blank").open("http://localhost:7707/#/live").shows("Stream");
    browser.call("Page.removeScriptToEvaluateOnNewDocument", script);
    number(browser.eval("opened"))
}

fn arrival(stage: &Stage, browser: &Browser) -> Result<f64> {
    browser.open("about:blank").open("http://localhost:7707/#/requests").shows("Connected");
    browser.eval(&format!("void (window.arrived = {})", seen(".approve", "Date")));
    let mut rm = stage.under(vaultsudo(), Medium::Tmpfs)?;
    rm.args(["sh", "-c", r#"date +%s%3N; exec rm "$0""#]).arg(stage.precious_file()?);
    let rm = rm.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let arrived = number(browser.eval("arrived"))?;
    browser.click("Approve");
    let output = rm.wait_with_output()?;
    ensure!(output.status.success(), "the approved delete failed");
    let [began] = numbers(&String::from_utf8_lossy(&output.stdout))?;
    Ok(arrived - began)
}

/// Sessions of allowed work, in lines of about 750 bytes.
fn fill(stage: &Stage) -> Result<()> {
    let mut chain = Chain::open(&Layout::under(&stage.root.0))?;
    let short = (0..stage.scaled(SESSIONS)).map(|number| (format!("s{number:07}"), RECORDS_EACH));
    let long = (LONG_SESSION.0.to_owned(), stage.scaled(LONG_SESSION.1));
    for (number, (id, records)) in short.chain([long]).enumerate() {
        let folder = format!("/home/sam/shop-{number:04}");
        let session = json!({
            "id": id, "uid": 1000, "command": [format!("agent-{}", number % 5)], "workspace": folder,
            "home": "/home/sam", "timeout_ms": 90_000, "started": "2026-01-31T09:30:00Z",
        });
        let start = json!({"type": "session_started", "session": session, "walls": [], "policy": "0".repeat(64)});
        let work = (1..records).map(|batch| {
            let run = json!({"at": 0, "program": "/usr/bin/cargo", "argv": ["cargo", "test"], "cut": false});
            let spent = json!({
                "model": "model", "tool": format!("tool-{}", batch % 20), "replies": 1, "withheld": 0,
                "calls": 1, "blocked": 0, "cost": {"microdollars": 900, "prices": "2026-01-01"},
                "tokens": {"input": 500, "output": 80, "cache_read": 9000, "cache_write": 0},
            });
            json!({
                "type": "activity", "batch": batch, "last": false, "runs": [run], "connects": [],
                "changes": [], "models": [spent], "lost": {"runs": 0, "connects": 0, "changes": 0},
            })
        });
        let entry =
            |event| serde_json::from_value(json!({"session": id, "uid": 1000, "event": event}));
        let entries: Vec<Entry> =
            [start].into_iter().chain(work).map(entry).collect::<Result<_, _>>()?;
        entries.chunks(RECORDS_EACH).try_for_each(|commit| chain.append(commit).map(drop))?;
    }
    Ok(())
}
