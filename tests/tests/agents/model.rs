//! A model server on loopback that follows a script: write `job.sh`, run it, and sign off.

use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;
use tiny_http::{Header, Response, Server};

use crate::dialects::{self, Turn};

/// Each test has a network of its own, so the port is free.
pub const ADDRESS: &str = "127.0.0.1:4010";
pub const SIGN_OFF: &str = "The job is finished.";

pub struct Model {
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    job: String,
    results: Vec<String>,
}

impl Model {
    pub fn start() -> Self {
        let server = Arc::new(Server::http(ADDRESS).unwrap());
        let model = Self { server: server.clone(), state: Arc::default() };
        let state = model.state.clone();
        thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let body = serde_json::from_reader(request.as_reader()).unwrap_or(Value::Null);
                let response = match state.lock().unwrap().answer(request.url(), &body) {
                    Some((kind, text)) => Response::from_string(text)
                        .with_header(Header::from_bytes("Content-Type", kind).unwrap()),
                    None => Response::from_string("").with_status_code(404),
                };
                // An agent that is exiting hangs up on its side requests.
                _ = request.respond(response);
            }
        });
        model
    }

    /// Sets what the model writes in `job.sh`, and forgets the last conversation.
    pub fn will_write(&self, job: &str) {
        *self.state.lock().unwrap() = State { job: format!("{job}\n"), results: Vec::new() };
    }

    /// What the agent last reported from its tools.
    pub fn results(&self) -> String {
        self.state.lock().unwrap().results.join("\n")
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

impl State {
    fn answer(&mut self, url: &str, body: &Value) -> Option<(&'static str, String)> {
        let dialect = dialects::of(url, body)?;
        let turn = match dialect.results(body) {
            None => Turn::Say("Add the job"),
            Some(results) => {
                self.results = results;
                match self.results.len() {
                    0 => Turn::Write(&self.job),
                    1 => Turn::Run("sh job.sh && git add job.sh && git commit -m 'Add the job'"),
                    _ => Turn::Say(SIGN_OFF),
                }
            }
        };
        Some(dialect.reply(body, turn))
    }
}
