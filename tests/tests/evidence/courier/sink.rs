//! Stands in for a remote service.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;
use tiny_http::{Header, Response, Server};
use vaultsudo_tests::wait_for;

pub struct Sink {
    server: Arc<Server>,
    posts: Arc<Mutex<Vec<Post>>>,
}

#[derive(Clone, Debug)]
pub struct Post {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    /// What it was answered.
    pub status: u16,
}

impl Sink {
    pub fn new() -> Self {
        Self::answering(|_| 200)
    }

    /// `status` is given each body. A refusal quotes the path, as some servers do.
    pub fn answering(mut status: impl FnMut(&Value) -> u16 + Send + 'static) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let posts = Arc::<Mutex<Vec<_>>>::default();
        let sink = Self { server: server.clone(), posts: posts.clone() };
        thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let Ok(body) = serde_json::from_reader(request.as_reader()) else { continue };
                let pair =
                    |it: &Header| (it.field.to_string().to_lowercase(), it.value.to_string());
                let headers = request.headers().iter().map(pair).collect();
                let (path, status) = (request.url().to_owned(), status(&body));
                let reply = Response::from_string(if status < 300 { "{}" } else { &path })
                    .with_header(Header::from_bytes("location", "/elsewhere").unwrap());
                posts.lock().unwrap().push(Post { path, headers, body, status });
                let _ = request.respond(reply.with_status_code(status));
            }
        });
        sink
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.server.server_addr())
    }

    pub fn at(&self, path: &str) -> Vec<Post> {
        self.posts.lock().unwrap().iter().filter(|it| it.path == path).cloned().collect()
    }

    /// Waits until so many have come there, and gives them.
    #[track_caller]
    pub fn first<const N: usize>(&self, path: &str) -> [Post; N] {
        wait_for(&format!("{N} posts to {path}"), || self.at(path).first_chunk().cloned())
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.server.unblock();
        if thread::panicking() {
            self.posts.lock().unwrap().iter().for_each(|it| eprintln!("{} {}", it.path, it.body));
        }
    }
}
