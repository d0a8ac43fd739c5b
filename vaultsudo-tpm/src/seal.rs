//! A TPM seals at most 128 bytes. So it seals a fresh key, and that key encrypts the secret.

use anyhow::{Context, Result, anyhow, bail, ensure};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{ChaCha20Poly1305, KeyInit, Nonce};
use tss_esapi::constants::{SessionType, Tss2ResponseCodeKind as Code};
use tss_esapi::interface_types::algorithm::PublicAlgorithm;
use tss_esapi::interface_types::session_handles::AuthSession;
use tss_esapi::structures::{
    Digest, KeyedHashScheme, PcrSelectionList, PcrSlot, Private, Public, PublicBuilder,
    PublicKeyedHashParameters, SensitiveData,
};
use tss_esapi::traits::{Marshall, UnMarshall};
use vaultsudo_base::secret;
use vaultsudo_base::tpm::{Hex, Sealed};

use crate::chip::{Chip, SHA256, Secret, bound, code};

const DAMAGED: &str = "the sealed data was changed, or is for another purpose";

impl Chip {
    pub fn seal(&mut self, purpose: &str, pcrs: &[u8], secret: &[u8]) -> Result<Sealed> {
        let mut template = PublicBuilder::new()
            .with_public_algorithm(PublicAlgorithm::KeyedHash)
            .with_name_hashing_algorithm(SHA256)
            // With PCRs, their policy is the only way in.
            .with_object_attributes(bound().with_user_with_auth(pcrs.is_empty()).build()?)
            .with_keyed_hash_parameters(PublicKeyedHashParameters::new(KeyedHashScheme::Null))
            .with_keyed_hash_unique_identifier(Digest::default());
        if !pcrs.is_empty() {
            self.require(pcrs)?;
            let session = self.unsealing_session(pcrs)?;
            template =
                template.with_auth_policy(self.context.policy_get_digest(session.try_into()?)?);
            self.close(session)?;
        }

        let key = secret::random();
        let (parent, template) = (self.storage_key, template.build()?);
        let data = SensitiveData::try_from(&key[..])?;
        let object = self
            .salted(Secret::In, |tpm| tpm.create(parent, template, None, Some(data), None, None))
            .context("cannot seal")?;
        // The key serves once, so the nonce may be fixed.
        let payload = Payload { msg: secret, aad: purpose.as_bytes() };
        let ciphertext = cipher(&key[..])?.encrypt(&Nonce::default(), payload);
        Ok(Sealed {
            tpm: self.identity,
            pcrs: pcrs.into(),
            public: Hex(object.out_public.marshall()?),
            private: Hex(object.out_private.value().into()),
            ciphertext: Hex(ciphertext.map_err(|_| anyhow!("cannot encrypt"))?),
        })
    }

    pub fn unseal(&mut self, purpose: &str, sealed: &Sealed) -> Result<Hex> {
        let public = Public::unmarshall(&sealed.public.0).context(DAMAGED)?;
        let private = Private::try_from(&sealed.private.0[..]).context(DAMAGED)?;
        let parent = self.storage_key;
        let object = self
            .salted(Secret::None, |tpm| tpm.load(parent, private, public))
            .context("cannot load the sealed data")?;
        let session = Some(self.unsealing_session(&sealed.pcrs)?);
        let key = self.context.execute_with_session(session, |tpm| tpm.unseal(object.into()));
        if key.as_ref().err().and_then(code) == Some(Code::PolicyFail) {
            bail!("one of the PCRs {:?} has changed since the sealing", sealed.pcrs);
        }
        let payload = Payload { msg: &sealed.ciphertext.0, aad: purpose.as_bytes() };
        let cipher = cipher(key.context("cannot unseal")?.value())?;
        cipher.decrypt(&Nonce::default(), payload).map(Hex).map_err(|_| anyhow!(DAMAGED))
    }

    /// With PCRs, its policy is that they have the values that they have now.
    fn unsealing_session(&mut self, pcrs: &[u8]) -> Result<AuthSession> {
        if pcrs.is_empty() {
            return self.session(SessionType::Hmac, Secret::Out);
        }
        let session = self.session(SessionType::Policy, Secret::Out)?;
        self.context.policy_pcr(session.try_into()?, Digest::default(), selection(pcrs)?)?;
        Ok(session)
    }

    /// A policy passes over a PCR that the TPM lacks, and would then bind nothing.
    fn require(&mut self, pcrs: &[u8]) -> Result<()> {
        for &pcr in pcrs {
            let (_, _, values) = self.context.pcr_read(selection(&[pcr])?)?;
            ensure!(!values.is_empty(), "its SHA-256 bank has no PCR {pcr}");
        }
        Ok(())
    }
}

fn selection(pcrs: &[u8]) -> Result<PcrSelectionList> {
    let slot = |&pcr: &u8| PcrSlot::try_from(1_u32.checked_shl(pcr.into())?).ok();
    let slots: Vec<_> = pcrs.iter().map(slot).collect::<Option<_>>().context("no such PCR")?;
    Ok(PcrSelectionList::builder().with_selection(SHA256, &slots).build()?)
}

fn cipher(key: &[u8]) -> Result<ChaCha20Poly1305> {
    ChaCha20Poly1305::new_from_slice(key).map_err(|_| anyhow!(DAMAGED))
}
