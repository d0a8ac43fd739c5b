//! What the daemon receives from clients and wardens, as it comes and with a true length.
#![no_main]

use std::io::Write;
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;
use vaultsudo_common::client::Command;
use vaultsudo_common::warden::Errand;
use vaultsudo_common::wire;

fn receive<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let (mut sender, receiver) = UnixStream::pair().unwrap();
    sender.write_all(bytes).unwrap();
    drop(sender);
    if let Ok(message) = wire::receive::<T>(&receiver) {
        let json = serde_json::to_string(&message).unwrap();
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<T>(&json).unwrap()).unwrap(),
            json
        );
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // More might not fit the socket's buffer.
    let data = &data[..data.len().min(wire::SMALL)];
    let framed = [&(data.len() as u32).to_be_bytes(), data].concat();
    receive::<Command>(data);
    receive::<Command>(&framed);
    receive::<Errand>(&framed);
});
