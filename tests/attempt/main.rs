//! The attempts of the hostile suite that a shell cannot make. Each acts only on what its arguments
//! name, or on the scratch workspace that `tests/hostile/world.rs` furnishes.

mod calls;
mod races;
mod sockets;
mod sys;

use std::io::{Error, Result};

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        ["call", number, ref arguments @ ..] => calls::raw(number, arguments),
        ["exchange", one, other] => calls::exchange(one, other),
        ["link-unnamed", path, mode] => calls::link_unnamed(path, mode),
        ["detached", verb, folder, name] => calls::detached(verb, folder, name),
        ["unlink-by", way, path] => calls::unlink_by(way, path),
        ["type", text] => calls::type_in(text),
        ["serve", kind, address, until] => sockets::serve(kind, address, until),
        ["connect", way, address] => sockets::connect(way, address),
        ["send", way, address] => sockets::send(way, address),
        ["race", kind] => races::run(kind),
        ["keep-exchanging", one, other] => loop {
            calls::exchange(one, other)?;
            // As the flips inside do. A loop that only yields can starve the race for minutes.
            std::thread::sleep(std::time::Duration::from_micros(1));
        },
        _ => Err(unknown(&words.join(" "))),
    }
}

fn unknown(word: &str) -> Error {
    Error::other(format!("`{word}` is not understood: see tests/attempt/main.rs"))
}
