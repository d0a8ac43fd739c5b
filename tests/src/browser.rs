//! Real Chromium, driven over the DevTools protocol on a pipe. It starts in the calling thread's
//! namespaces, so under a [`Host`](crate::Host) it reaches nothing but the test's own loopback.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{DEADLINE, wait_for, wait_until};

/// Chromium reads descriptor 3 and writes descriptor 4.
const START: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",
    "--no-zygote",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    // Any name can then play another site, and none is looked up.
    "--host-resolver-rules=MAP * 127.0.0.1",
];

/// Notes whether the next click reaches the control that was located, and lets no other have it.
const WATCH_CLICK: &str = "(() => {
    aim.watch = (event) => {
        aim.missed = !aim.control.contains(event.target);
        if (!aim.missed) return;
        event.preventDefault();
        event.stopImmediatePropagation();
    };
    addEventListener('click', aim.watch, { capture: true, once: true });
})()";
const HAS_MISSED: &str = "removeEventListener('click', aim.watch, true), aim.missed";

/// One tab.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    count: Cell<u64>,
    tab: Option<String>,
    errors: RefCell<Vec<String>>,
    _profile: TempDir,
}

impl Browser {
    pub fn start(more_flags: &[&str]) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", START, "sh"]).args(FLAGS).args(more_flags);
        command.arg(format!("--user-data-dir={}", profile.path().display())).arg("about:blank");
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", profile.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap();
        let (output, (sender, messages)) =
            (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            let parsed = |message: Vec<u8>| serde_json::from_slice(&message).ok();
            let mut all = output.split(0).map_while(Result::ok).filter_map(parsed);
            all.try_for_each(|message| sender.send(message))
        });
        let (count, errors) = Default::default();
        let mut browser = Self { child, messages, count, tab: None, errors, _profile: profile };
        let target = wait_for("Chromium's tab", || {
            let targets = browser.call("Target.getTargets", json!({}));
            targets["targetInfos"].as_array()?.iter().find(|it| it["type"] == "page").cloned()
        });
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        let attached = browser.call("Target.attachToTarget", attach);
        browser.tab = attached["sessionId"].as_str().map(String::from);
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.resize(1280, 800);
        browser
    }

    /// Any method of the protocol, on the tab.
    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        self.attempt(method, params).unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    fn attempt(&self, method: &str, params: Value) -> Result<Value, Value> {
        self.count.update(|count| count + 1);
        let mut message = json!({"id": self.count.get(), "method": method, "params": params});
        if let Some(tab) = &self.tab {
            message["sessionId"] = tab.as_str().into();
        }
        let mut input = self.child.stdin.as_ref().unwrap();
        input.write_all(format!("{message}\0").as_bytes()).expect("Chromium is running");
        loop {
            let mut message = self.messages.recv_timeout(DEADLINE).expect("Chromium answers");
            if message["id"] == self.count.get() {
                return match message["error"].take() {
                    Value::Null => Ok(message["result"].take()),
                    error => Err(error),
                };
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.errors.borrow_mut().push(message["params"].to_string());
            }
        }
    }

    /// Each exception that nothing caught, and each breach of a security policy.
    pub fn errors(&self) -> Vec<String> {
        self.eval("0");
        self.errors.borrow().clone()
    }

    #[track_caller]
    pub fn open(&self, url: &str) -> &Self {
        self.call("Page.navigate", json!({"url": url}));
        self
    }

    pub fn resize(&self, width: u32, height: u32) {
        let size = json!({
            "width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600,
        });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// The value of a JavaScript expression, or of its promise.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).unwrap_or_else(|error| panic!("{expression}: {error}"))
    }

    pub fn try_eval(&self, expression: &str) -> Result<Value, Value> {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.attempt("Runtime.evaluate", params)?;
        match outcome["exceptionDetails"].take() {
            Value::Null => Ok(outcome["result"]["value"].take()),
            exception => Err(exception),
        }
    }

    /// Waits until an expression gives something other than `null`, `undefined` or `false`.
    #[track_caller]
    pub fn until(&self, expression: &str) -> Value {
        wait_for(expression, || {
            self.try_eval(expression).ok().filter(|value| !value.is_null() && *value != false)
        })
    }

    /// All the text that is drawn.
    pub fn text(&self) -> String {
        let text = self.try_eval("document.body.innerText").unwrap_or_default();
        text.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        wait_until(&format!("the page to show {text:?}"), || self.text().contains(text));
        self
    }

    /// Waits until nothing is loading, and for a usable control whose text has `label`. Gives its middle.
    #[track_caller]
    pub fn locate(&self, label: &str) -> Value {
        self.until(&format!(
            "(() => {{
                if (document.querySelector('.skeleton')) return null;
                const top = document.querySelector('dialog[open]') ?? document;
                const found = [...top.querySelectorAll('button, a, label, summary')].find((it) =>
                    it.checkVisibility() && !it.disabled && it.ariaBusy !== 'true'
                    && it.innerText.includes({}));
                window.aim = {{ control: found, missed: true }};
                found?.scrollIntoView({{ block: 'nearest' }});
                const box = found?.getBoundingClientRect();
                return box && {{ x: box.x + box.width / 2, y: box.y + box.height / 2 }};
            }})()",
            json!(label)
        ))
    }

    /// With the mouse, so a control that is covered is never reached. The page may move or redraw it
    /// before the button is released. That click does nothing, and the mouse follows the control.
    #[track_caller]
    pub fn click(&self, label: &str) -> &Self {
        wait_until(&format!("a click to reach {label:?}"), || {
            let point = self.locate(label);
            self.eval(WATCH_CLICK);
            self.click_at(&point).eval(HAS_MISSED) == false
        });
        self
    }

    pub fn click_at(&self, point: &Value) -> &Self {
        for kind in ["mousePressed", "mouseReleased"] {
            let (x, y) = (&point["x"], &point["y"]);
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
        self
    }

    /// Each character is a key, and a newline is Enter.
    pub fn keys(&self, keys: &str) -> &Self {
        for key in keys.chars().map(String::from) {
            let (key, text) = if key == "\n" { ("Enter", "\r") } else { (&*key, &*key) };
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": "keyDown", "key": key, "text": text}),
            );
            self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
        }
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() && self.child.try_wait().is_ok_and(|ended| ended.is_none()) {
            eprintln!("the page:\n{}\nits errors: {:#?}", self.text(), self.errors.borrow());
        }
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
