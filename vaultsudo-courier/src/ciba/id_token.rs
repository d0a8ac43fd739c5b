//! An ID token's form and signature (RFC 7515 and 7517). Whether its claims are the right ones is
//! for the daemon to say.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use vaultsudo_common::Digest;
use vaultsudo_common::ciba::{Claims, quote};

pub const ALGORITHMS: &str = "RS256, PS256, ES256 or EdDSA";
const TOKEN_BYTES: usize = 32 << 10;
/// How many keys one token is tried against.
const TRIES: usize = 16;

/// A key set. Its keys stay untyped, so that one of an unknown kind spoils no other.
#[derive(Deserialize)]
pub struct Keys {
    keys: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Algorithm {
    Rs256,
    Ps256,
    Es256,
    EdDsa,
}

/// A key that the token itself brings or points to is never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    crit: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Payload {
    iss: String,
    sub: String,
    aud: Audience,
    azp: Option<String>,
    iat: f64,
    exp: f64,
    nbf: Option<f64>,
    acr: Option<String>,
    nonce: Option<String>,
    at_hash: Option<String>,
    #[serde(rename = "urn:openid:params:jwt:claim:auth_req_id")]
    auth_req_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Many(Vec<String>),
}

/// The error finishes the sentence "The ID token …".
pub fn open(token: &str, access_token: &str, keys: &Keys) -> Result<Claims, String> {
    let require = |holds: bool, otherwise: &str| holds.then_some(()).ok_or(otherwise.to_owned());
    require(token.len() <= TOKEN_BYTES, "is over 32 KiB")?;
    let [header, payload, signature] = token.split('.').collect::<Vec<_>>()[..] else {
        return Err("is not a signed JWT. Encrypted ones are not supported".into());
    };
    let signed = &token.as_bytes()[..header.len() + 1 + payload.len()];
    let Header { alg, kid, typ, crit } = part(header).ok_or("has a malformed header")?;
    let algorithm = Algorithm::named(&alg)
        .ok_or_else(|| format!("has the algorithm {}, and not {ALGORITHMS}", quote(&alg)))?;
    require(crit.is_none(), "has a critical extension")?;
    require(typ.is_none_or(|it| it.eq_ignore_ascii_case("JWT")), "is another type of token")?;

    let is_named = |key: &&Value| kid.as_deref().is_none_or(|kid| key["kid"] == kid);
    let fitting = keys.keys.iter().filter(is_named).filter(|key| algorithm.suits(key));
    let mut fitting = fitting.take(TRIES).peekable();
    require(fitting.peek().is_some(), "names a key that the provider does not publish")?;
    let signature = decode(signature).unwrap_or_default();
    let holds = fitting.any(|key| algorithm.verify(key, signed, &signature).is_some());
    require(holds, "has a signature that does not hold")?;

    let it: Payload = part(payload).ok_or("lacks a claim, or has a malformed or repeated one")?;
    let is_paired = it.at_hash.is_none_or(|hash| hash == algorithm.half_hash(access_token));
    require(is_paired, "was issued with another access token")?;
    // The cast makes zero of a negative time, which no check of a required one lets pass.
    let seconds = |time: f64| time as u64;
    Ok(Claims {
        token: Digest::of(signed),
        issuer: it.iss,
        subject: it.sub,
        audience: match it.aud {
            Audience::One(one) => vec![one],
            Audience::Many(all) => all,
        },
        authorized_party: it.azp,
        issued: seconds(it.iat),
        expires: seconds(it.exp),
        not_before: it.nbf.map(seconds),
        acr: it.acr,
        nonce: it.nonce,
        auth_req_id: it.auth_req_id,
    })
}

impl Keys {
    pub fn has_one_to_use(&self) -> bool {
        let all = [Algorithm::Rs256, Algorithm::Ps256, Algorithm::Es256, Algorithm::EdDsa];
        self.keys.iter().any(|key| all.iter().any(|algorithm| algorithm.suits(key)))
    }
}

impl Algorithm {
    fn named(name: &str) -> Option<Self> {
        match name {
            "RS256" => Some(Self::Rs256),
            "PS256" => Some(Self::Ps256),
            "ES256" => Some(Self::Es256),
            "EdDSA" => Some(Self::EdDsa),
            _ => None,
        }
    }

    fn suits(self, key: &Value) -> bool {
        let is_of_its_kind = match self {
            Self::Rs256 | Self::Ps256 => key["kty"] == "RSA",
            Self::Es256 => key["kty"] == "EC" && key["crv"] == "P-256",
            Self::EdDsa => key["kty"] == "OKP" && key["crv"] == "Ed25519",
        };
        is_of_its_kind
            && key.get("use").is_none_or(|purpose| purpose == "sig")
            && key.get("alg").is_none_or(|name| name.as_str().and_then(Self::named) == Some(self))
    }

    fn verify(self, key: &Value, message: &[u8], signature: &[u8]) -> Option<()> {
        let member = |name: &str| decode(key[name].as_str()?);
        let rsa = |padding: &signature::RsaParameters| {
            // Some providers publish a modulus with a leading zero, which ring refuses.
            let n: Vec<_> = member("n")?.into_iter().skip_while(|byte| *byte == 0).collect();
            RsaPublicKeyComponents { n, e: member("e")? }.verify(padding, message, signature).ok()
        };
        match self {
            Self::Rs256 => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            Self::Ps256 => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            Self::Es256 => {
                let uncompressed = [vec![4], member("x")?, member("y")?].concat();
                let key = UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, uncompressed);
                key.verify(message, signature).ok()
            }
            Self::EdDsa => {
                let key = UnparsedPublicKey::new(&signature::ED25519, member("x")?);
                key.verify(message, signature).ok()
            }
        }
    }

    /// As `at_hash` has it: the left half of the hash that the algorithm signs with.
    fn half_hash(self, text: &str) -> String {
        let function = if self == Self::EdDsa { &digest::SHA512 } else { &digest::SHA256 };
        let hash = digest::digest(function, text.as_bytes());
        URL_SAFE_NO_PAD.encode(&hash.as_ref()[..function.output_len() / 2])
    }
}

fn part<T: DeserializeOwned>(text: &str) -> Option<T> {
    object(&decode(text)?)
}

/// Serde would also take a list of the values.
pub fn object<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok().filter(|_| json.trim_ascii_start().starts_with(b"{"))
}

fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok()
}
