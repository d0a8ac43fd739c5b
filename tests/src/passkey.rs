//! An authenticator made of `openssl`, which signs whatever a test wants, and the daemon's
//! messages about approvers.

use std::cell::Cell;
use std::fs;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use vaultsudo_common::{Digest, wire};

use crate::{Daemon, Host, Request};

pub struct Passkey<'a> {
    host: &'a Host,
    algorithm: &'static str,
    pub id: String,
    pub flags: Cell<u8>,
    /// That of the last assertion.
    pub counter: Cell<u32>,
}

/// What is about to be signed.
pub struct Unsigned {
    pub client: Value,
    pub site: &'static str,
    pub flags: u8,
    pub counter: u32,
}

impl Daemon {
    /// Sends an order as root. A refusal is the error.
    pub fn order(&self, order: Value) -> Result<Value, String> {
        let socket = wire::connect(&self.root().join("run/daemon.sock")).unwrap();
        wire::send(&socket, &json!({"approvers": order}), &[]).unwrap();
        let mut reply: Value = wire::receive(&socket).unwrap();
        match reply["refused"].as_str() {
            Some(cause) => Err(cause.into()),
            None => Ok(reply["approvers"].take()),
        }
    }
}

impl Host {
    /// Runs `approver add`, and returns the first link.
    #[track_caller]
    pub fn invite(&self, arguments: &[&str]) -> String {
        let said = self.cli(&[&["approver", "add"], arguments].concat()).succeeds().stdout;
        said.split_whitespace().find(|word| word.starts_with("http")).unwrap().into()
    }

    /// A new approver for Sam and root, with a device-bound key.
    #[track_caller]
    pub fn approver(&self, name: &str) -> Passkey<'_> {
        let passkey = Passkey::new(self, name, "ES256");
        passkey.enrol(&self.invite(&[name, "--for", "sam,root"])).unwrap();
        passkey
    }
}

impl<'a> Passkey<'a> {
    /// User present and verified.
    pub const BOUND: u8 = 0x05;
    /// And backed up.
    pub const SYNCED: u8 = 0x1d;

    pub fn new(host: &'a Host, name: &str, algorithm: &'static str) -> Self {
        let kind = match algorithm {
            "ES256" => "EC -pkeyopt ec_paramgen_curve:P-256",
            "EdDSA" => "ED25519",
            _ => "RSA",
        };
        let id = URL_SAFE_NO_PAD.encode(name);
        let make = format!(
            "openssl genpkey -algorithm {kind} -out ~/{id}.key && \
             openssl pkey -in ~/{id}.key -pubout -outform DER -out ~/{id}.spki"
        );
        host.bare(&make).succeeds();
        Self { host, algorithm, id, flags: Self::BOUND.into(), counter: 0.into() }
    }

    pub fn enrol(&self, link: &str) -> Result<Value, String> {
        let code = link.rsplit('/').next().unwrap();
        let assertion = self.sign(&self.host.order(json!({"begin_enrolment": {"code": code}}))?);
        let key = json!({"algorithm": self.algorithm, "spki": self.encoded("spki")});
        self.host.order(json!({"enrol": {"code": code, "key": key, "assertion": assertion}}))
    }

    /// Whether that was the last signature that the request needed.
    pub fn approve(&self, request: &Request, reach: Value) -> Result<bool, String> {
        request.submit(&self.sign(&request.challenge(reach)?))
    }

    pub fn sign(&self, challenge: &Value) -> Value {
        self.sign_with(challenge, |_| ())
    }

    pub fn sign_with(&self, challenge: &Value, change: impl FnOnce(&mut Unsigned)) -> Value {
        let Value::Object(challenge) = &challenge["challenge"] else { panic!("{challenge}") };
        let hash: Digest = challenge["challenge"].as_str().unwrap().parse().unwrap();
        let client = json!({
            "type": "webauthn.get",
            "challenge": URL_SAFE_NO_PAD.encode(hash.0),
            "origin": "http://localhost:7707",
        });
        self.counter.update(|last| last.wrapping_add(1));
        let (flags, counter) = (self.flags.get(), self.counter.get());
        let mut it = Unsigned { client, site: "localhost", flags, counter };
        change(&mut it);

        let (id, client) = (&self.id, it.client.to_string());
        let site = Digest::of(it.site.as_bytes()).0;
        let data = [&site[..], &[it.flags], &it.counter.to_be_bytes()].concat();
        let message = [&data[..], &Digest::of(client.as_bytes()).0].concat();
        fs::write(self.host.path(&format!("~/{id}.message")), message).unwrap();
        let digest = if self.algorithm == "EdDSA" { "" } else { "-digest sha256" };
        let sign = format!(
            "openssl pkeyutl -sign -rawin {digest} -inkey ~/{id}.key -in ~/{id}.message -out ~/{id}.sig"
        );
        self.host.bare(&sign).succeeds();
        json!({
            "terms": challenge["terms"],
            "credential": id,
            "client_data": URL_SAFE_NO_PAD.encode(client),
            "authenticator_data": URL_SAFE_NO_PAD.encode(data),
            "signature": self.encoded("sig"),
        })
    }

    fn encoded(&self, extension: &str) -> String {
        let path = self.host.path(&format!("~/{}.{extension}", self.id));
        URL_SAFE_NO_PAD.encode(fs::read(path).unwrap())
    }
}

impl Request<'_> {
    pub fn challenge(&self, reach: Value) -> Result<Value, String> {
        let wish = json!({"id": self.id, "hash": self.json["hash"], "reach": reach});
        self.daemon.order(json!({"begin_approval": wish}))
    }

    /// Whether the request is approved now.
    pub fn submit(&self, assertion: &Value) -> Result<bool, String> {
        let reply =
            self.daemon.order(json!({"approve": {"id": self.id, "assertion": assertion}}))?;
        Ok(reply["endorsed"]["approved"] == true)
    }
}
