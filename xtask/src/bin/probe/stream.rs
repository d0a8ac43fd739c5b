//! A client of the model that `bench --models` serves.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};

const TURNS: usize = 500;
const PROMPT_BYTES: usize = 32 << 10;

/// Microseconds from a request to its first token, at the median and at p99, and the median from there
/// to the end of its call.
pub fn listen() -> Result<()> {
    let mut server = TcpStream::connect("127.0.0.1:4010")?;
    server.set_nodelay(true)?;
    let body = format!(r#"{{"messages": [{{"content": "{}"}}]}}"#, "x".repeat(PROMPT_BYTES));
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1:4010";
    let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let (mut tokens, mut calls) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        let (start, mut seen) = (Instant::now(), String::new());
        server.write_all(request.as_bytes())?;
        let mut until = |text: &str| {
            let mut buffer = [0; 4096];
            while !seen.contains(text) {
                let length = server.read(&mut buffer)?;
                ensure!(length > 0, "the stream ended after {seen:?}");
                seen += str::from_utf8(&buffer[..length])?;
            }
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        let (token, end) = (until("TOKEN")?, until("\r\n0\r\n\r\n")?);
        ensure!(seen.contains("arguments"), "the call was blocked: {seen}");
        tokens.push(token);
        calls.push(end - token);
    }
    tokens.sort_by(f64::total_cmp);
    calls.sort_by(f64::total_cmp);
    println!("{} {} {}", tokens[TURNS / 2], tokens[TURNS * 99 / 100], calls[TURNS / 2]);
    Ok(())
}
