//! The check of a WebAuthn assertion (Level 3, section 7.2), for the daemon and for bundles.
//! What needs state is the daemon's: the nonce, the counter, and whose key it is.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls_pki_types::SubjectPublicKeyInfoDer;
use serde::Deserialize;
use vaultsudo_common::Digest;
use vaultsudo_common::approver::{Algorithm, Assertion, PublicKey};
use webpki::RawPublicKeyEntity;

/// Of each encoded value. The longest that is sound is a credential's id, of 1,364.
const ENCODED_BYTES: usize = 4096;

const USER_PRESENT: u8 = 1;
const USER_VERIFIED: u8 = 1 << 2;
const BACKUP_ELIGIBLE: u8 = 1 << 3;
const BACKED_UP: u8 = 1 << 4;

/// What the authenticator said, under its signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asserted {
    pub counter: u32,
    pub device_bound: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    #[serde(default)]
    cross_origin: bool,
    top_origin: Option<String>,
}

/// The error finishes the sentence "The assertion …".
pub fn verify(
    assertion: &Assertion,
    key: &PublicKey,
    origin: &str,
) -> Result<Asserted, &'static str> {
    let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
    require(!decode(&assertion.credential)?.is_empty(), "names no credential")?;
    let client_data = decode(&assertion.client_data)?;
    let client = read_client(&client_data)?;
    require(client.r#type == "webauthn.get", "is of another type")?;
    let challenge = URL_SAFE_NO_PAD.encode(assertion.terms.challenge().0);
    require(client.challenge == challenge, "was made for other terms")?;
    require(client.origin == origin, "was made at another origin")?;
    require(!client.cross_origin && client.top_origin.is_none(), "was made in another's frame")?;

    let data = decode(&assertion.authenticator_data)?;
    let Some((site, &[flags, a, b, c, d, ..])) = data.split_first_chunk::<32>() else {
        return Err("has too little authenticator data");
    };
    require(*site == Digest::of(host(origin).as_bytes()).0, "was made for another site")?;
    require(flags & USER_PRESENT != 0, "was made with nobody present")?;
    require(flags & USER_VERIFIED != 0, "was made with no PIN or biometric")?;

    let algorithm = match key.algorithm {
        Algorithm::Es256 => webpki::ring::ECDSA_P256_SHA256,
        Algorithm::EdDsa => webpki::ring::ED25519,
        Algorithm::Rs256 => webpki::ring::RSA_PKCS1_2048_8192_SHA256,
    };
    let spki = SubjectPublicKeyInfoDer::from(decode(&key.spki)?);
    let key = RawPublicKeyEntity::try_from(&spki).map_err(|_| "comes with a malformed key")?;
    let message = [&data[..], &Digest::of(&client_data).0].concat();
    key.verify_signature(algorithm, &message, &decode(&assertion.signature)?)
        .map_err(|_| "has a signature that does not hold")?;
    let device_bound = flags & (BACKUP_ELIGIBLE | BACKED_UP) == 0;
    Ok(Asserted { counter: u32::from_be_bytes([a, b, c, d]), device_bound })
}

/// Where it says that it was made. Nothing is verified.
pub fn claimed_origin(assertion: &Assertion) -> Result<String, &'static str> {
    Ok(read_client(&decode(&assertion.client_data)?)?.origin)
}

fn read_client(bytes: &[u8]) -> Result<ClientData, &'static str> {
    // Serde would also take a list of the values.
    let client = serde_json::from_slice(bytes).ok().filter(|_| bytes.starts_with(b"{"));
    client.ok_or("has malformed client data")
}

/// The relying party's id.
fn host(origin: &str) -> &str {
    let rest = origin.split_once("://").map_or(origin, |(_, rest)| rest);
    rest.split_once(':').map_or(rest, |(host, _)| host)
}

fn decode(text: &str) -> Result<Vec<u8>, &'static str> {
    if text.len() > ENCODED_BYTES {
        return Err("has a value of over 4096 characters");
    }
    URL_SAFE_NO_PAD.decode(text).map_err(|_| "has a value that is not base64url")
}
