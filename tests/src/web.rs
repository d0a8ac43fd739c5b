//! `vaultsudo web`, and a plain HTTP client for it.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::{Browser, DEADLINE, Daemon, Job, SAM, User};

pub struct Web {
    pub server: Job,
    /// The one that it printed, unused.
    pub link: String,
    /// `localhost:PORT`.
    pub host: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

impl Web {
    /// Sam's.
    pub fn start(daemon: &Daemon) -> Self {
        Self::start_as(daemon, SAM)
    }

    pub fn start_as(daemon: &Daemon, user: User) -> Self {
        let server = daemon.command(&["vaultsudo", "web"]).user(user).start();
        let printed = server.says("for scripts").printed();
        let link = printed.split_whitespace().find(|word| word.starts_with("http")).unwrap();
        let token = daemon.command(&["vaultsudo", "web", "token"]).user(user).start().succeeds();
        let host = link.split('/').nth(2).unwrap().into();
        Self { server, link: link.into(), host, token: token.stdout.trim().into() }
    }

    /// `place` is what follows the `#`.
    pub fn url(&self, place: &str) -> String {
        format!("http://{}/#{place}", self.host)
    }

    /// A browser that has signed in with the printed link.
    #[track_caller]
    pub fn browser(&self) -> Browser {
        let browser = Browser::start(&[]);
        browser.open(&self.link).shows("Connected");
        browser
    }

    /// Sends exactly these headers. HTTP/1.0 spares this client chunks.
    pub fn send(&self, line: &str, headers: &[&str], body: &str) -> Response {
        let mut text = Vec::new();
        // A refusal may come before the body is sent, and then a reset follows it.
        let _ = self.open(line, headers, body).read_to_end(&mut text);
        let text = String::from_utf8_lossy(&text);
        let (head, body) = text.split_once("\r\n\r\n").expect("an HTTP response");
        Response { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// As [`Self::send`], for a response that does not end.
    pub fn open(&self, line: &str, headers: &[&str], body: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.host.replace("localhost", "127.0.0.1")).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let length = body.len();
        let request = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        let _ = socket.write_all(request.as_bytes());
        socket
    }

    /// The headers of a script that has `token`.
    pub fn headers(&self, token: &str) -> [String; 2] {
        [format!("Host: {}", self.host), format!("Authorization: Bearer {token}")]
    }

    pub fn send_with(&self, token: &str, line: &str, body: &str) -> Response {
        self.send(line, &self.headers(token).each_ref().map(String::as_str), body)
    }

    /// `path` follows `/api`. It must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send_with(&self.token, &format!("GET /api{path}"), "").is(200)
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send_with(&self.token, &format!("POST /api{path}"), &body.to_string())
    }
}

impl Response {
    /// Asserts the status, and gives the body.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:#?}");
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
