//! What reading a model's stream adds to the wait for its first token, and for an allowed call.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};

use super::contender::{bare, vaultsudo};
use super::report::{heading, medians, outcomes};
use super::stage::{Stage, numbers};
use crate::command::Run;

/// The probe knows it too.
const ADDRESS: &str = "127.0.0.1:4010";
const POLICY: &str = "rule = [{ name = 'model', verdict = 'allow', \
    connect = ['localhost:4010'], model = ['localhost:4010'] }]";

/// Those of the request, of 1 KB each.
const MESSAGES: usize = 32;
/// The events of text between the first token and the call.
const EVENTS: usize = 100;

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let (server, events) = (TcpListener::bind(ADDRESS)?, stage.scaled(EVENTS));
    let serve = move |client| drop(serve(&client, events));
    std::thread::spawn(move || server.incoming().flatten().for_each(serve));
    stage.set_rules(POLICY)?;
    let _daemon = stage.daemon()?;

    let (contenders, messages) = ([bare(), vaultsudo()], stage.scaled(MESSAGES).to_string());
    let mut samples = [Vec::<[f64; 3]>::new(), Vec::new()];
    for _ in 0..rounds {
        for (contender, samples) in contenders.into_iter().zip(&mut samples) {
            samples.push(numbers(&stage.probe(contender, "stream")?.arg(&messages).read()?)?);
        }
    }
    let medians = samples.map(|of| medians(&of));
    let first = format!("first token after a request of {messages} KB, µs");
    heading(&[&first, "at p99", &format!("to the end of {events} events and a call, 2 ms later")]);
    for (contender, [token, slowest, call]) in contenders.into_iter().zip(medians) {
        println!("| {} | {token:.0} | {slowest:.0} | {call:.0} |", contender.name);
    }
    let added = (medians[1][0] - medians[0][0]) / 1e3;
    outcomes(&[("first token, ms added", 1.0, Some(added))]);
    Ok(())
}

/// Answers each request at once with a word of text, and with more and a call a moment later.
fn serve(mut client: &TcpStream, events: usize) -> io::Result<()> {
    let chunk = |events: &[Value]| {
        let text: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        format!("{:x}\r\n{text}\r\n", text.len())
    };
    let delta = |delta: Value, finish: Value| json!({"model": "gpt-4o", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked";
    let text = chunk(&[delta(json!({"content": "TOKEN"}), Value::Null)]);
    let more = chunk(&[delta(json!({"content": " word"}), Value::Null)]).repeat(events);
    let calls = json!([{"index": 0, "function": {"name": "get_weather", "arguments": "{}"}}]);
    let call = chunk(&[delta(json!({"tool_calls": calls}), "tool_calls".into())]);
    let writes = [format!("{head}\r\n\r\n{text}"), format!("{more}{call}0\r\n\r\n")];

    client.set_nodelay(true)?;
    let mut requests = BufReader::new(client);
    loop {
        let (mut line, mut length) = (String::new(), 0);
        while line != "\r\n" {
            line.clear();
            if requests.read_line(&mut line)? == 0 {
                return Ok(());
            }
            let given = line.strip_prefix("content-length:").and_then(|it| it.trim().parse().ok());
            length = given.unwrap_or(length);
        }
        io::copy(&mut (&mut requests).take(length), &mut io::sink())?;
        client.write_all(writes[0].as_bytes())?;
        // As a real model's would, the call comes well after the first token.
        std::thread::sleep(std::time::Duration::from_millis(2));
        client.write_all(writes[1].as_bytes())?;
    }
}
