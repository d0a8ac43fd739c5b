//! No assertion holds for a key whose secret nobody has. Sound parts lead the fuzzer past the
//! challenge and the site, which it would never find.
#![no_main]

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use vaultsudo_audit::webauthn::verify;
use vaultsudo_common::Digest;
use vaultsudo_common::approver::{Algorithm, Assertion, PublicKey, Purpose, Terms};

const ORIGIN: &str = "http://localhost:7707";

libfuzzer_sys::fuzz_target!(|input: (&str, &[u8], &[u8], &[u8])| {
    let (members, data, spki, signature) = input;
    let encode = |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes);
    let terms = Terms { purpose: Purpose::SignIn, nonce: String::new(), expires: String::new() };
    let challenge = encode(&terms.challenge().0);
    let client = format!(
        r#"{{"type":"webauthn.get","challenge":"{challenge}","origin":"{ORIGIN}"{members}"#
    );
    let assertion = Assertion {
        terms,
        credential: "AA".into(),
        client_data: encode(client.as_bytes()),
        authenticator_data: encode(&[&Digest::of(b"localhost").0, data].concat()),
        signature: encode(signature),
    };
    for algorithm in [Algorithm::Es256, Algorithm::Rs256] {
        assert!(verify(&assertion, &PublicKey { algorithm, spki: encode(spki) }, ORIGIN).is_err());
    }
});
