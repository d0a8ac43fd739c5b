//! The parsers, on what real clients do not send.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::signature::{Ed25519KeyPair, KeyPair};
use vaultsudo_common::keys::Remote;
use vaultsudo_keys::agent::{self, Request, Signed};
use vaultsudo_keys::assuan::{self, Command};
use vaultsudo_keys::command_line::CommandLine;
use vaultsudo_keys::host_key::verifies;
use vaultsudo_keys::known_hosts::KnownHosts;

fn strings(all: &[&[u8]]) -> Vec<u8> {
    all.iter().flat_map(|it| [&(it.len() as u32).to_be_bytes(), *it].concat()).collect()
}

#[test]
fn a_login_is_only_what_a_server_would_read_the_same_way() {
    let request = |user: &[u8], key: &[u8], rest: &[u8]| {
        let middle = strings(&[user, b"ssh-connection", b"publickey"]);
        let data =
            [strings(&[b"id"]), vec![50], middle, vec![1], strings(&[b"a", key]), rest.into()];
        [vec![13], strings(&[b"key", &data.concat()]), vec![0; 4]].concat()
    };
    let good = request(b"sam", b"key", b"");
    let Request::Sign { signed, .. } = Request::parse(&good) else { panic!() };
    assert_eq!(signed, Signed::Login { session: b"id", user: "sam", host_key: None });
    let bad =
        [request(b"git\0", b"key", b""), request(b"sam", b"x", b""), request(b"sam", b"key", b"x")];
    for message in bad.iter().map(Vec::as_slice).chain((0..good.len()).map(|end| &good[..end])) {
        assert!(matches!(Request::parse(message), Request::Other(_)), "{message:?}");
    }
    assert!(agent::read(&mut &[0xff; 8][..]).is_err());
}

#[test]
fn a_host_proves_only_what_it_signed() {
    let [one, other] = [1, 2].map(|seed| Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    let key = |pair: &Ed25519KeyPair| strings(&[b"ssh-ed25519", pair.public_key().as_ref()]);
    let signature = strings(&[b"ssh-ed25519", one.sign(b"id").as_ref()]);
    assert!(verifies(&key(&one), &signature, b"id"));
    assert!(
        !verifies(&key(&one), &signature, b"other") && !verifies(&key(&other), &signature, b"id")
    );
}

#[test]
fn known_hosts_has_patterns_ports_and_revocations() {
    let [a, b, c] = ["a", "b", "c"].map(|key| BASE64_STANDARD.encode(key));
    let mut known = KnownHosts::default();
    known.add(&format!(
        "\u{feff}One.test,[two.test]:23 t {a}\r\n\r\n# x t {a}\n*.corp,!git.corp t {b} comment\n\
         old t {c}\n@revoked * t {c}\n@cert-authority * t {a}\nbroken"
    ));
    let host = |name: &str, port| (name.to_owned(), port);
    assert_eq!(
        known.hosts_with(b"a", &[host("x", 22)]),
        [host("one.test", 22), host("two.test", 23)]
    );
    assert_eq!(known.keys_of(&host("a.corp.corp", 22)), [b"b"]);
    for unknown in [host("git.corp", 22), host("a.corp", 23), host("two.test", 22), host("old", 22)]
    {
        assert!(known.keys_of(&unknown).is_empty(), "{unknown:?}");
    }
    assert!(known.hosts_with(b"b", &[]).is_empty() && known.hosts_with(b"c", &[]).is_empty());
}

#[test]
fn only_listed_commands_reach_the_gpg_agent() {
    let grip = "A".repeat(40);
    let good = format!("KEYINFO {grip}");
    assert_eq!(Command::parse(good.as_bytes()), Command::Look(&good));
    assert_eq!(Command::parse(format!("{good}\rPKSIGN").as_bytes()), Command::Unavailable);
    for line in
        ["pksign", " PKSIGN", "SETHASH --inquire", "SETHASH 8 00", "SCD PKAUTH 1", "KILLAGENT"]
    {
        assert!(matches!(Command::parse(line.as_bytes()), Command::Other(_)), "{line}");
    }
    assert!(assuan::read(&mut format!("{}\n", "x".repeat(2000)).as_bytes()).is_err());
}

#[test]
fn a_url_and_gits_command_line_for_it_name_one_remote() {
    for (url, words, path) in [
        ("git@a.test:sam/shop", "-o SendEnv=GIT_PROTOCOL git@a.test", "sam/shop"),
        ("ssh://git@a.test:23/srv/shop", "-4p23 -l git a.test", "/srv/shop"),
        ("git+ssh://[::1]/~sam/shop", "-i ~/.ssh/work -- ::1", "~sam/shop"),
    ] {
        let mut words: Vec<_> = words.split(' ').map(String::from).collect();
        words.push(format!("git-upload-pack '{path}'"));
        let line = CommandLine::parse(&words, Path::new("/home/sam"));
        let remote = line.git(false).unwrap().remote;
        assert!(remote.is_plain() && line.unfollowed.is_none(), "{url}");
        assert_eq!(Remote::parse(url), Some(remote));
    }
    for url in ["https://a.test/shop", "ext::sh", "../a:b", "/srv/shop"] {
        assert_eq!(Remote::parse(url), None, "{url}");
    }
    for url in ["-a:b", "a:-b", "a:b -c", "a:b'c", "-u@a:b", "a%h:b", "a:b\n", "a:"] {
        assert!(!Remote::parse(url).unwrap().is_plain(), "{url}");
    }
}
