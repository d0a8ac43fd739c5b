//! A model server on loopback. A prompt of `PLEASE call NAME NAME.` has it call those tools, until a request
//! shows what came of that.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Request, Response, Server};
use vaultsudo_models::Reply;

use crate::script::{Dialect, Form, Turn};

/// Each test has a network of its own, so the port is free.
pub const ADDRESS: &str = "127.0.0.1:4010";
pub const GREETING: &str = "Let me see.";

pub type Answer = Response<std::io::Cursor<Vec<u8>>>;

pub struct Model {
    server: Arc<Server>,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Model {
    pub fn start() -> Self {
        Self::answering(answer)
    }

    /// `answer` gets the URL and the body.
    pub fn answering(answer: impl Fn(&str, &str) -> Answer + Send + 'static) -> Self {
        let server = Arc::new(Server::http(ADDRESS).unwrap());
        let model = Self { server: server.clone(), heads: Arc::default() };
        let heads = model.heads.clone();
        let respond = move |mut request: Request| {
            let mut body = String::new();
            request.as_reader().read_to_string(&mut body).unwrap();
            let head = request.headers().iter().map(|it| format!("{it}\n").to_lowercase());
            heads.lock().unwrap().push(head.collect());
            let response = answer(request.url(), &body);
            _ = request.respond(response);
        };
        std::thread::spawn(move || server.incoming_requests().for_each(respond));
        model
    }

    /// The headers of each request since the last call, in lower case.
    pub fn heads(&self) -> Vec<String> {
        std::mem::take(&mut self.heads.lock().unwrap())
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

pub fn arguments() -> Value {
    json!({"name": "shop"})
}

fn kind(form: Form) -> Header {
    let kind = match form {
        Form::Sse => "text/event-stream",
        Form::Aws => "application/vnd.amazon.eventstream",
        Form::Whole | Form::Array => "application/json",
    };
    Header::from_bytes("Content-Type", kind).unwrap()
}

fn answer(url: &str, body: &str) -> Answer {
    let request: Value = serde_json::from_str(body).unwrap();
    let asked = if request["stream"] == true { Form::Sse } else { Form::Whole };
    let (dialect, form) = match url.rsplit(['/', ':']).next().unwrap() {
        "messages" => (Dialect::Anthropic, asked),
        "completions" if url.starts_with("/mistral") => (Dialect::Mistral, asked),
        "completions" => (Dialect::Chat, asked),
        "responses" => (Dialect::Responses, asked),
        "generateContent" => (Dialect::Gemini, Form::Whole),
        "streamGenerateContent" => (Dialect::Gemini, Form::Array),
        "streamGenerateContent?alt=sse" => (Dialect::Gemini, Form::Sse),
        "converse" => (Dialect::Converse, Form::Whole),
        "converse-stream" => (Dialect::Converse, Form::Aws),
        "invoke" => (Dialect::Anthropic, Form::Whole),
        "invoke-with-response-stream" => (Dialect::Anthropic, Form::Aws),
        other => panic!("no dialect has the path {other}"),
    };
    let outcome = ["The tool has run.", "vaultsudo: a tool call was taken out"];
    let model = request["model"].as_str().unwrap_or("claude-haiku-4-5").into();
    let turn = match outcome.into_iter().find(|it| body.contains(it)) {
        Some(outcome) => Turn { model, text: outcome.into(), calls: Vec::new() },
        None => {
            let names = body.rsplit("PLEASE call ").next().unwrap().split('.').next().unwrap();
            let calls = names.split_whitespace().map(|name| (name.into(), arguments())).collect();
            Turn { model, text: GREETING.into(), calls }
        }
    };
    // Each SDK meets what the gateway would send it during a hold, with no wait for that.
    let (mut events, mut reply) = (turn.spell(dialect, form), Reply::default());
    reply.push(&events[0]);
    reply.step().unwrap();
    events.insert(usize::from(form != Form::Whole), reply.keep_alive());
    Response::from_data(events.concat()).with_header(kind(form))
}
