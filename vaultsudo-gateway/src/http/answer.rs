//! The responses that the gateway makes itself.

use hyper::header::{ACCEPT, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use hyper::{HeaderMap, Response, StatusCode};

use super::body::{self, Body};

/// A client that speaks JSON shows its user an error only from one of JSON's usual fields.
#[derive(Clone, Copy)]
pub struct Form {
    is_json: bool,
}

impl Form {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut types = [ACCEPT, CONTENT_TYPE].into_iter().filter_map(|name| headers.get(name));
        Self { is_json: types.any(|it| it.to_str().is_ok_and(|it| it.contains("json"))) }
    }

    pub fn answer(self, status: StatusCode, reason: &str) -> Response<Body> {
        let text = format!("vaultsudo: {reason}");
        let (kind, text) = match self.is_json {
            true => {
                let fields = serde_json::json!({ "message": text, "error": text });
                ("application/json", fields.to_string())
            }
            false => ("text/plain; charset=utf-8", text),
        };
        let body = body::full((text + "\n").into());
        let response = Response::builder().status(status).header(CONTENT_TYPE, kind);
        response.header(X_CONTENT_TYPE_OPTIONS, "nosniff").body(body).expect("the head is fixed")
    }
}
