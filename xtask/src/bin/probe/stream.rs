//! A client of the model that `bench models` serves.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

const TURNS: usize = 500;
const MESSAGE_BYTES: usize = 1000;

/// Microseconds from a request to its first token, at the median and at p99, and the median from there
/// to the end of its call.
pub fn listen(messages: usize) -> Result<()> {
    let mut server = TcpStream::connect("127.0.0.1:4010")?;
    server.set_nodelay(true)?;
    let message = json!({"role": "user", "content": crate::prose(MESSAGE_BYTES)});
    let body = json!({"messages": vec![message; messages]}).to_string();
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1:4010";
    let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let (mut tokens, mut calls) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        let (start, mut seen) = (Instant::now(), String::new());
        server.write_all(request.as_bytes())?;
        let mut until = |is_there: fn(&str) -> bool| {
            let mut buffer = [0; 16 << 10];
            while !is_there(&seen) {
                let length = server.read(&mut buffer)?;
                ensure!(length > 0, "the stream ended after {seen:?}");
                seen += str::from_utf8(&buffer[..length])?;
            }
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        let token = until(|seen| seen.contains("TOKEN"))?;
        let end = until(|seen| seen.ends_with("\r\n0\r\n\r\n"))?;
        ensure!(seen.contains("arguments"), "the call was blocked: {seen}");
        tokens.push(token);
        calls.push(end - token);
    }
    tokens.sort_by(f64::total_cmp);
    calls.sort_by(f64::total_cmp);
    println!("{} {} {}", tokens[TURNS / 2], tokens[TURNS * 99 / 100], calls[TURNS / 2]);
    Ok(())
}
