//! Connections by name: what is asked, what is refused, and what the machine's resolver gets to see.

mod callers;
mod claims;
mod grants;
mod look_ups;
mod proxy;

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use vaultsudo_tests::{Host, Job, ROOT, Resolver, assert_mentions, wait_until};

use crate::{assert_one_question, python};

const POLICY: &str = r#"rule = [
    { name = "shop", verdict = "allow", connect = ["*.shop.test:*", "db.office.test:80"] },
    { name = "plain", verdict = "allow", http = ["* http://*"] },
    { name = "production", verdict = "never", connect = ["prod.shop.test:*", "mixed.shop.test:81"] },
]"#;

fn host() -> Host {
    Host::new().with_policy(POLICY)
}

/// Each `never` so far, as "rule: summary".
fn refusals(host: &Host) -> Vec<String> {
    let line = |event: &serde_json::Value| {
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        format!("{}: {}", text(&event["question"]["rule"]["name"]), text(&event["summary"]))
    };
    host.events("never").iter().map(line).collect()
}

fn read_head(stream: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|&length| length > 0)?;
    }
    Some(head)
}

/// The heads of the whole requests that a server got.
#[derive(Clone, Default)]
struct Heads(Arc<Mutex<Vec<String>>>);

impl Heads {
    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// Has `answer` deal with each request, for as long as a client keeps its connection.
fn serve(address: IpAddr, port: u16, answer: fn(&str, &mut BufReader<TcpStream>)) -> Heads {
    let (listener, heads) = (TcpListener::bind((address, port)).unwrap(), Heads::default());
    let kept = heads.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let heads = kept.clone();
            std::thread::spawn(move || {
                while let Some(head) = read_head(&mut stream) {
                    heads.0.lock().unwrap().push(head.clone());
                    answer(&head, &mut stream);
                }
            });
        }
    });
    heads
}

fn welcome(_: &str, stream: &mut BufReader<TcpStream>) {
    _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nwelcome");
}

fn web(address: IpAddr, port: u16) -> Heads {
    serve(address, port, welcome)
}

/// An HTTPS server on port 443 of every address, whose certificate is `cert.pem`.
fn tls(host: &Host) -> Job {
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext 'subjectAltName=DNS:*.shop.test,DNS:pypi.org' -keyout key.pem -out cert.pem";
    host.bare(make).succeeds();
    let (cert, key) = (host.path("cert.pem"), host.path("key.pem"));
    let serve = format!("exec openssl s_server -www -accept 443 -cert {cert:?} -key {key:?}");
    let server = host.command(&["sh", "-c", &serve]).user(ROOT).start();
    wait_until("the TLS server", || TcpStream::connect("127.0.0.1:443").is_ok());
    server
}
