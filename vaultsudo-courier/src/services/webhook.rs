//! Standard Webhooks, with a symmetric key.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use serde_json::{Value, json};

use crate::alert::Alert;
use crate::desk::Setup;

pub fn body(alert: &Alert, setup: &Setup) -> Value {
    json!({
        "type": alert.name,
        "timestamp": alert.timestamp(),
        "data": {
            "version": 1,
            "host": setup.host,
            "severity": alert.severity.as_str(),
            "title": alert.title,
            "text": alert.text,
            "link": alert.link(&setup.origin),
            "key": alert.key,
            "closes": alert.closes,
            "more": alert.more,
            "session": alert.session,
            "uid": alert.uid,
            "request": alert.request,
            "hash": alert.hash,
            "rule": alert.rule,
            "outcome": alert.outcome,
            "seq": alert.seq,
        },
    })
}

/// The time is the attempt's, by which a receiver refuses a replay.
pub fn headers(key: &[u8], id: &str, body: &str) -> [(&'static str, String); 3] {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    let signature = hmac::sign(&key, format!("{id}.{time}.{body}").as_bytes());
    [
        ("webhook-id", id.into()),
        ("webhook-timestamp", time.to_string()),
        ("webhook-signature", format!("v1,{}", STANDARD.encode(signature))),
    ]
}
