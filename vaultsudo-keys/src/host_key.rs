//! Public keys and their signatures, as SSH encodes them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use vaultsudo_common::Digest;

use crate::fields::Fields;

/// As `ssh-keygen -l` prints it.
pub fn fingerprint(key: &[u8]) -> String {
    format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Digest::of(key).0))
}

/// Ed25519, ECDSA on P-256 and P-384, and RSA with SHA-2. Any other kind fails.
pub fn verifies(key: &[u8], signature: &[u8], data: &[u8]) -> bool {
    verify(Fields(key), Fields(signature), data).is_some()
}

fn verify(mut key: Fields, mut signature: Fields, data: &[u8]) -> Option<()> {
    let (kind, algorithm, value) = (key.text()?, signature.text()?, signature.string()?);
    let check = |scheme: &'static dyn VerificationAlgorithm, public: &[u8], value: &[u8]| {
        UnparsedPublicKey::new(scheme, public).verify(data, value).ok()
    };
    let (scheme, width) = match (kind, algorithm) {
        ("ssh-ed25519", "ssh-ed25519") => return check(&signature::ED25519, key.string()?, value),
        ("ssh-rsa", _) => {
            let scheme = match algorithm {
                "rsa-sha2-256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                "rsa-sha2-512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                _ => return None,
            };
            let (e, n) = (key.magnitude()?, key.magnitude()?);
            let value = widened(value, n.len())?;
            return RsaPublicKeyComponents { n, e }.verify(scheme, data, &value).ok();
        }
        _ if kind != algorithm => return None,
        ("ecdsa-sha2-nistp256", _) => (&signature::ECDSA_P256_SHA256_FIXED, 32),
        ("ecdsa-sha2-nistp384", _) => (&signature::ECDSA_P384_SHA384_FIXED, 48),
        _ => return None,
    };
    let (_curve, point, mut value) = (key.string()?, key.string()?, Fields(value));
    let halves = [widened(value.magnitude()?, width)?, widened(value.magnitude()?, width)?];
    check(scheme, point, &halves.concat())
}

fn widened(digits: &[u8], width: usize) -> Option<Vec<u8>> {
    Some([&vec![0; width.checked_sub(digits.len())?], digits].concat())
}
