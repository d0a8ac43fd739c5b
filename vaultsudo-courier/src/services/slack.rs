//! A message for one of Slack's incoming webhooks, in Block Kit.

use serde_json::{Value, json};

use super::shown;
use crate::alert::Alert;
use crate::desk::Setup;

pub fn body(alert: &Alert, setup: &Setup) -> Value {
    let (headline, text) = (escape(&alert.headline(&setup.host)), escape(&shown(&alert.text)));
    let plain = |text: &str| json!({"type": "plain_text", "text": text, "emoji": false});
    let link = format!("*<{}|{headline}>*", escape(&alert.link(&setup.origin)));
    let mut blocks = vec![
        json!({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": true}}),
        json!({"type": "section", "text": plain(&text)}),
    ];
    let particulars = escape(&shown(&alert.particulars()));
    if !particulars.is_empty() {
        blocks.push(json!({"type": "context", "elements": [plain(&particulars)]}));
    }
    json!({
        // What a notification shows. Slack reads markup here, so it has none of the agent's words.
        "text": headline,
        "blocks": blocks,
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

/// Every mention and link is written with these three.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
