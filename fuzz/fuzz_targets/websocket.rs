//! A WebSocket server's bytes. What is passed on is whole frames, which a second pass keeps.
#![no_main]
#![allow(dead_code, reason = "the gateway uses the rest of its modules")]

#[path = "../../vaultsudo-gateway/src/http/broker/websocket.rs"]
mod websocket;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

/// Changes nothing, since only the frames are tested here.
#[derive(Clone)]
pub struct Scrubber;

#[derive(Clone)]
pub struct Mark;

impl Scrubber {
    fn whole(&self, _: &mut [u8]) {}

    fn next(&mut self, chunk: &[u8], _: bool) -> Vec<u8> {
        chunk.into()
    }
}

impl Mark {
    fn stands(&self) -> bool {
        true
    }
}

/// Also whether all the bytes were frames.
fn carry(mut bytes: &[u8]) -> (Vec<u8>, bool) {
    let (mut passed, mut context) = (Vec::new(), Context::from_waker(Waker::noop()));
    let ended = pin!(websocket::carry(&mut bytes, &mut passed, Scrubber, &[])).poll(&mut context);
    let Poll::Ready(ended) = ended else { unreachable!("memory never waits") };
    (passed, ended.is_ok())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (passed, _) = carry(data);
    assert_eq!(carry(&passed), (passed.clone(), true));
});
