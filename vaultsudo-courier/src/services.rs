//! What each kind of receiver is sent. An agent's text only ever goes in a JSON string, never in a
//! URL or a header.

mod ntfy;
pub mod otlp;
mod pagerduty;
mod slack;
mod webhook;

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use vaultsudo_common::courier::{Kind, Receiver};
use vaultsudo_courier::http::Response;

use crate::alert::{Alert, abridge};
use crate::desk::Setup;

/// How much of an alert's text a person is shown. Escaped for Slack, it fits a block.
const SHOWN_BYTES: usize = 500;

#[derive(Clone)]
pub struct Address {
    pub receiver: Receiver,
    pub setup: Arc<Setup>,
}

impl Address {
    pub fn alert(&self, alert: &Alert) -> Result<Response> {
        let Self { receiver, setup } = self;
        let secret = receiver.secret.as_ref().map(|secret| secret.expose());
        match receiver.kind {
            Kind::Webhook => {
                let body = webhook::body(alert, setup).to_string();
                let key = receiver.signing_key().unwrap_or_default();
                self.post(&webhook::headers(&key, &alert.id, &body), &body)
            }
            Kind::Slack => self.post(&[], &slack::body(alert, setup).to_string()),
            Kind::PagerDuty => {
                let body = pagerduty::body(alert, setup, secret.unwrap_or_default());
                self.post(&[], &body.to_string())
            }
            Kind::Ntfy => {
                let token = secret.map(|token| ("authorization", format!("Bearer {token}")));
                let body = ntfy::body(alert, setup, receiver.ntfy_topic());
                self.post(token.as_slice(), &body.to_string())
            }
            Kind::Otlp => self.logs(&[otlp::of_alert(alert)]),
        }
    }

    pub fn logs(&self, logs: &[Value]) -> Result<Response> {
        self.post(&[], &otlp::body(logs, &self.setup.host).to_string())
    }

    fn post(&self, own: &[(&str, String)], body: &str) -> Result<Response> {
        let mut headers = vec![("content-type", "application/json")];
        headers.extend(own.iter().map(|(name, value)| (*name, &**value)));
        headers.extend(self.receiver.headers.iter().map(|(name, value)| (&**name, value.expose())));
        self.setup.client.post(&self.receiver.endpoint(), &headers, body.as_bytes())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.receiver.kind.as_str(), self.receiver.endpoint())
    }
}

/// Text for an app, which would make a link of any URL that the agent wrote.
fn shown(text: &str) -> String {
    abridge(&text.replace("://", "[:]//"), SHOWN_BYTES)
}
