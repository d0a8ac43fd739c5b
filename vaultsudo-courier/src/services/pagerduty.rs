//! An event for PagerDuty's Events API v2.

use serde_json::{Value, json};

use super::shown;
use crate::alert::Alert;
use crate::desk::Setup;

pub fn body(alert: &Alert, setup: &Setup, routing_key: &str) -> Value {
    let dedup_key = format!("vaultsudo/{}/{}", setup.host, alert.key);
    if alert.closes {
        return json!({"routing_key": routing_key, "event_action": "resolve", "dedup_key": dedup_key});
    }
    json!({
        "routing_key": routing_key,
        "event_action": "trigger",
        "dedup_key": dedup_key,
        "client": "VaultSudo",
        "links": [{"href": alert.link(&setup.origin), "text": "Open in VaultSudo"}],
        "payload": {
            "summary": format!("{}: {}", alert.headline(&setup.host), shown(&alert.text)),
            "source": setup.host,
            "severity": alert.severity.as_str(),
            "timestamp": alert.timestamp(),
            "component": "vaultsudo",
            "class": alert.name,
            "custom_details": {
                "session": alert.session,
                "uid": alert.uid,
                "rule": alert.rule.as_deref().map(shown),
                "hash": alert.hash,
                "seq": alert.seq,
            },
        },
    })
}
