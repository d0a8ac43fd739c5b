//! All that a session can send the keyholder, and the `known_hosts` that it is checked against.
#![no_main]

use vaultsudo_common::keys::Remote;
use vaultsudo_git::{Order, stream};
use vaultsudo_keys::agent::{self, Request};
use vaultsudo_keys::assuan::Command;
use vaultsudo_keys::command_line::CommandLine;
use vaultsudo_keys::host_key::verifies;
use vaultsudo_keys::known_hosts::KnownHosts;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Request::Bind(it) = Request::parse(data) {
        verifies(it.host_key, it.signature, it.session);
    }
    agent::identities(data);
    if let Command::Look(line) = Command::parse(data) {
        assert!(!line.contains(char::is_control));
    }
    if let Ok(Some((order, bytes))) = stream::gather(&mut &data[..]) {
        assert_eq!(Order::read(&mut &bytes[..]).unwrap().commands, order.commands);
    }
    let (request, advertisement) = data.split_at(data.len() / 2);
    stream::restate(request, advertisement);

    let text = String::from_utf8_lossy(data);
    let mut known = KnownHosts::default();
    known.add(&text);
    for key in known.keys_of(&("a".into(), 22)) {
        assert!(known.hosts_with(key, &[]).iter().all(|host| known.keys_of(host).contains(&key)));
    }
    let words: Vec<_> = text.split('\0').map(String::from).collect();
    let called = CommandLine::parse(&words, "/home".as_ref()).git(false).map(|call| call.remote);
    for remote in called.into_iter().chain(Remote::parse(&text)).filter(Remote::is_plain) {
        assert!(
            !remote.to_string().contains(|it: char| it.is_control() || "'\"$`;\\%".contains(it))
        );
    }
});
