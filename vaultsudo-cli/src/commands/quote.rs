//! Checks a TPM's quote, with no TPM and no libtss2.

use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::{DecodePublicKey, EncodePublicKey, LineEnding};
use vaultsudo_audit::anchor::{Attestation, Witness};

#[derive(Clone)]
pub struct Nonce(pub Vec<u8>);

impl FromStr for Nonce {
    type Err = &'static str;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        let bytes = hex::decode(digits).ok().filter(|bytes| (8..=64).contains(&bytes.len()));
        bytes
            .map(Self)
            .ok_or("a nonce is from 8 to 64 bytes in hexadecimal: `openssl rand -hex 16`")
    }
}

pub fn pem(point: &[u8]) -> Result<String> {
    let key = p256::PublicKey::from_sec1_bytes(point).ok();
    key.and_then(|key| key.to_public_key_pem(LineEnding::LF).ok()).context("the TPM gave a bad key")
}

/// Returns the checkpoint that the TPM signed along with `nonce`.
pub fn check(attestation: &str, nonce: &Nonce, pem: &str) -> Result<Witness> {
    let pem = Vec::from_iter(pem.lines().map(str::trim).filter(|line| !line.is_empty())).join("\n");
    let key = VerifyingKey::from_public_key_pem(&pem)
        .map_err(|_| anyhow!("the key is not what `vaultsudo audit tpm-key` prints"))?;
    let Attestation { checkpoint, quote, .. } = Attestation::parse(attestation)
        .context("the file is not what `vaultsudo audit attest` prints")?;
    let witness =
        Witness::parse(&checkpoint).map_err(Error::msg).context("its checkpoint is bad")?;

    let signature = quote.scalars().and_then(|scalars| Signature::from_slice(&scalars).ok());
    ensure!(
        signature.is_some_and(|signature| key.verify(&quote.quote.0, &signature).is_ok()),
        "the quote was changed, or another TPM made it"
    );
    ensure!(
        quote.data() == Some(witness.challenge(&nonce.0)),
        "the quote is for another nonce or another head, so it may be an old one"
    );
    Ok(witness)
}
