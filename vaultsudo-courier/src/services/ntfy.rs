//! A message for ntfy, published as JSON. It has no action, since ntfy's can make a request.

use serde_json::{Value, json};

use super::shown;
use crate::alert::{Alert, Severity};
use crate::desk::Setup;

pub fn body(alert: &Alert, setup: &Setup, topic: &str) -> Value {
    // From 4 up, a phone shows it over whatever is on the screen.
    let (priority, emoji) = match alert.severity {
        Severity::Info => (3, "white_check_mark"),
        Severity::Warning => (4, "lock"),
        Severity::Error => (4, "warning"),
        Severity::Critical => (5, "rotating_light"),
    };
    json!({
        "topic": topic,
        "title": alert.headline(&setup.host),
        "message": format!("{}\n{}", shown(&alert.text), shown(&alert.particulars())).trim_end(),
        "priority": priority,
        "tags": [emoji],
        "click": alert.link(&setup.origin),
    })
}
