//! Log records for OTLP over HTTP, in its JSON encoding, where a 64-bit integer is a string.

use std::time::SystemTime;

use serde_json::{Value, json};
use vaultsudo_audit::Record;
use vaultsudo_common::courier::Export;
use vaultsudo_common::record::Event;
use vaultsudo_courier::http::Response;

use crate::alert::Alert;
use crate::lookout::time_of;

const INFO: (u8, &str) = (9, "INFO");
const WARN: (u8, &str) = (13, "WARN");

pub fn body(logs: &[Value], host: &str) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    let resource =
        [("service.name", "vaultsudo"), ("service.version", version), ("host.name", host)];
    json!({"resourceLogs": [{
        "resource": {"attributes": resource.map(|(key, value)| text(key, value))},
        "scopeLogs": [{"scope": {"name": "vaultsudo", "version": version}, "logRecords": logs}],
    }]})
}

/// `head` is the chain's signed head.
pub fn logs(export: Export, records: &[Record], head: Option<&str>) -> Vec<Value> {
    let wanted =
        records.iter().filter(|it| export == Export::Records || is_notable(&it.entry.event));
    let head = head.map(|line| {
        let attributes = vec![text("vaultsudo.checkpoint", line)];
        log("signed_head", SystemTime::now(), INFO, &format!("checkpoint {line}"), attributes)
    });
    wanted.map(of_record).chain(head).collect()
}

pub fn of_alert(alert: &Alert) -> Value {
    log("test", alert.time, INFO, &alert.text, Vec::new())
}

/// How many records a receiver left out of a request that it took, and why.
pub fn rejected(response: &Response) -> Option<(u64, String)> {
    let body: Value = serde_json::from_slice(&response.body).ok()?;
    let count = &body["partialSuccess"]["rejectedLogRecords"];
    let count = count.as_u64().or_else(|| count.as_str()?.parse().ok())?;
    (response.is_success() && count > 0)
        .then(|| (count, format!("it rejected {count} record(s): {}", response.excerpt())))
}

/// What [`Export::Decisions`] sends.
fn is_notable(event: &Event) -> bool {
    event.is_decision() || matches!(event, Event::ToolCall { .. } | Event::Checkpoint(_))
}

fn of_record(record: &Record) -> Value {
    let attributes = record.journal_fields().into_iter().filter_map(|(name, value)| {
        let name = name.strip_prefix("VAULTSUDO_")?.to_ascii_lowercase();
        let key = format!("vaultsudo.{name}");
        match &*name {
            "event" => None,
            "seq" | "uid" => Some(json!({"key": key, "value": {"intValue": value}})),
            _ => Some(text(&key, &value)),
        }
    });
    let severity = if record.is_warning() { WARN } else { INFO };
    log(record.kind(), time_of(record), severity, &record.summary(), attributes.collect())
}

fn log(
    event: &str,
    time: SystemTime,
    (number, word): (u8, &str),
    body: &str,
    mut attributes: Vec<Value>,
) -> Value {
    let nanos = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos().to_string()
    };
    // Older receivers know no `eventName`.
    attributes.push(text("vaultsudo.event", event));
    json!({
        "timeUnixNano": nanos(time),
        "observedTimeUnixNano": nanos(SystemTime::now()),
        "severityNumber": number,
        "severityText": word,
        "eventName": format!("vaultsudo.{event}"),
        "body": {"stringValue": body},
        "attributes": attributes,
    })
}

fn text(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}
