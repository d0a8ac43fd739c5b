//! OpenAI's chat completions and Anthropic's messages, as far as one plain answer needs them.

use serde::Serialize;
use serde_json::{Value, json};
use vaultsudo_editor::drafting::Api;

const ANTHROPIC_VERSION: &str = "2023-06-01";
/// Only Anthropic's API needs a limit. OpenAI's and its imitators disagree on the field's name.
const TOKENS: u32 = 4096;

#[derive(Clone, Serialize)]
pub struct Turn {
    role: &'static str,
    content: String,
}

impl Turn {
    pub fn user(text: &str) -> Self {
        Self { role: "user", content: text.into() }
    }

    pub fn assistant(text: &str) -> Self {
        Self { role: "assistant", content: text.trim().into() }
    }
}

/// The headers and the body.
pub fn request(
    api: Api,
    model: &str,
    key: Option<&str>,
    system: &str,
    turns: &[Turn],
) -> (Vec<(&'static str, String)>, Value) {
    let mut headers = vec![("content-type", "application/json".into())];
    let body = match api {
        Api::OpenAi => {
            headers.extend(key.map(|key| ("authorization", format!("Bearer {key}"))));
            let system = Turn { role: "system", content: system.into() };
            let messages = [&[system], turns].concat();
            json!({"model": model, "messages": messages})
        }
        Api::Anthropic => {
            headers.push(("anthropic-version", ANTHROPIC_VERSION.into()));
            headers.extend(key.map(|key| ("x-api-key", key.into())));
            json!({"model": model, "max_tokens": TOKENS, "system": system, "messages": turns})
        }
    };
    (headers, body)
}

/// What the model said.
pub fn text(api: Api, body: &[u8]) -> Result<String, &'static str> {
    let body: Value = serde_json::from_slice(body).map_err(|_| "its answer is not JSON")?;
    let (text, is_cut) = match api {
        Api::OpenAi => {
            let choice = &body["choices"][0];
            let text = choice["message"]["content"].as_str().unwrap_or_default();
            (text.to_owned(), choice["finish_reason"] == "length")
        }
        Api::Anthropic => {
            let blocks = body["content"].as_array().into_iter().flatten();
            let texts =
                blocks.filter(|it| it["type"] == "text").filter_map(|it| it["text"].as_str());
            (texts.collect(), body["stop_reason"] == "max_tokens")
        }
    };
    // Half a rule can load, and lack its `except`.
    if is_cut {
        Err("its answer was cut short")
    } else if text.trim().is_empty() {
        Err("its answer has no text. Check `api` and `url` in draft.toml.")
    } else {
        Ok(text)
    }
}

/// Both APIs put it in `error.message`.
pub fn complaint(body: &[u8]) -> String {
    let parsed: Value = serde_json::from_slice(body).unwrap_or_default();
    parsed["error"]["message"].as_str().map_or(String::from_utf8_lossy(body).into(), String::from)
}
