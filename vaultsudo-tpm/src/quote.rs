//! Quotes. Their key is restricted: it signs only what the TPM itself has put together.

use anyhow::{Context, Result, bail};
use tss_esapi::interface_types::ecc::EccCurve;
use tss_esapi::interface_types::resource_handles::Hierarchy;
use tss_esapi::structures::{
    CreatePrimaryKeyResult, Data, EccScheme, HashScheme, PcrSelectionList, Public,
    PublicEccParametersBuilder, SignatureScheme,
};
use tss_esapi::traits::Marshall;
use vaultsudo_base::Digest;
use vaultsudo_base::tpm::{Hex, Quote};

use crate::chip::{Chip, SHA256, Secret, bound, primary};

impl Chip {
    pub fn quote_key(&mut self) -> Result<Hex> {
        let Public::Ecc { unique, .. } = self.attestation_key()?.out_public else {
            bail!("it made a key of the wrong kind");
        };
        let mut point = vec![4];
        for coordinate in [unique.x(), unique.y()] {
            point.extend(std::iter::repeat_n(0, 32_usize.saturating_sub(coordinate.len())));
            point.extend(coordinate.value());
        }
        Ok(Hex(point))
    }

    pub fn quote(&mut self, data: &Digest) -> Result<Quote> {
        let (key, data) = (self.attestation_key()?.key_handle, Data::try_from(&data.0[..])?);
        let no_pcrs = PcrSelectionList::builder().build()?;
        let (quote, signature) = self
            .salted(Secret::None, |tpm| tpm.quote(key, data, SignatureScheme::Null, no_pcrs))
            .context("cannot quote")?;
        Ok(Quote { quote: Hex(quote.marshall()?), signature: Hex(signature.marshall()?) })
    }

    fn attestation_key(&mut self) -> Result<CreatePrimaryKeyResult> {
        let scheme = EccScheme::EcDsa(HashScheme::new(SHA256));
        let parameters =
            PublicEccParametersBuilder::new_unrestricted_signing_key(scheme, EccCurve::NistP256);
        let template = primary(bound().with_sign_encrypt(true), parameters.with_restricted(true))?;
        self.salted(Secret::None, |tpm| {
            tpm.create_primary(Hierarchy::Owner, template, None, None, None, None)
        })
        .context("cannot derive its key for quotes")
    }
}
