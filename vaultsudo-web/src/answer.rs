//! JSON in and out. All text passes [`answer`] on its way to a page or a script's terminal.

use std::fmt::{self, Display};
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use vaultsudo_common::client::MESSAGE_BYTES;
use vaultsudo_common::text::printable;

const BODY_TIME: Duration = Duration::from_secs(10);

pub type Answer = Result<Response, Failure>;

/// `cause` says what happened, why, and what to do next.
#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    cause: String,
}

/// A request's body. An empty one is `{}`.
pub struct Json<T>(pub T);

/// A request's query.
pub struct Params<T>(pub T);

/// Control, bidi and invisible characters are spelled out in every string.
pub fn answer(value: impl Serialize) -> Answer {
    verbatim(spelled_out(value))
}

/// For text that is edited and sent back, which must not change on the way.
pub fn verbatim(value: impl Serialize) -> Answer {
    let text = serde_json::to_string(&value).expect("an answer is plain data") + "\n";
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

pub fn done() -> Answer {
    answer(json!({"done": true}))
}

pub fn spelled_out(value: impl Serialize) -> Value {
    fn spell(value: Value) -> Value {
        match value {
            Value::String(text) => printable(&text).into(),
            Value::Array(items) => items.into_iter().map(spell).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(name, value)| (printable(&name), spell(value))).collect()
            }
            plain => plain,
        }
    }
    spell(serde_json::to_value(value).expect("an answer is plain data"))
}

/// `base`, which is a struct, with the members of `more` too.
pub fn extended(base: impl Serialize, more: Value) -> Value {
    let mut whole = serde_json::to_value(base).expect("an answer is plain data");
    if let (Value::Object(members), Value::Object(more)) = (&mut whole, more) {
        members.extend(more);
    }
    whole
}

impl Failure {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string() }
    }

    pub fn bad(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn missing(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    /// The request was understood, and cannot be done as things stand.
    pub fn refused(cause: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, cause)
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Failure {}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let is_signed_out = self.status == StatusCode::UNAUTHORIZED;
        let challenge = is_signed_out.then_some([("www-authenticate", "Bearer")]);
        (self.status, challenge, answer(json!({"error": self.cause}))).into_response()
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let body = axum::body::to_bytes(request.into_body(), MESSAGE_BYTES);
        let Ok(Ok(body)) = tokio::time::timeout(BODY_TIME, body).await else {
            let cause = format!("the body is over {MESSAGE_BYTES} bytes, or did not arrive");
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        };
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
        let parsed = serde_json::from_slice(if text.is_empty() { b"{}" } else { text });
        parsed.map(Self).map_err(|error| Failure::bad(format!("the body is wrong: {error}")))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let parsed = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        parsed.map(Self).map_err(|error| Failure::bad(format!("the query is wrong: {error}")))
    }
}
