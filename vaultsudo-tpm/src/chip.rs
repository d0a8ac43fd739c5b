//! A connection to a TPM that is known to be the right one.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use tss_esapi::attributes::{ObjectAttributesBuilder, SessionAttributesBuilder};
use tss_esapi::constants::{SessionType, Tss2ResponseCodeKind as Code};
use tss_esapi::handles::{KeyHandle, SessionHandle};
use tss_esapi::interface_types::algorithm::{HashingAlgorithm, PublicAlgorithm};
use tss_esapi::interface_types::ecc::EccCurve;
use tss_esapi::interface_types::resource_handles::Hierarchy;
use tss_esapi::interface_types::session_handles::AuthSession;
use tss_esapi::structures::{
    EccPoint, Public, PublicBuilder, PublicEccParametersBuilder, SymmetricDefinition,
    SymmetricDefinitionObject,
};
use tss_esapi::{Context, Error};
use vaultsudo_base::Digest;

pub const SHA256: HashingAlgorithm = HashingAlgorithm::Sha256;

/// Dropping it frees all that it loaded into the TPM.
pub struct Chip {
    pub context: Context,
    pub storage_key: KeyHandle,
    pub identity: Digest,
}

/// Which way a command carries a secret.
#[derive(PartialEq)]
pub enum Secret {
    None,
    In,
    Out,
}

impl Chip {
    pub fn open(tcti: &str, expected: Option<Digest>) -> Result<Self> {
        let tcti = tcti.parse().map_err(|_| anyhow!("that is not an address of a TPM"))?;
        let mut context = Context::new(tcti).map_err(|_| anyhow!("it cannot be reached"))?;
        let parameters = PublicEccParametersBuilder::new_restricted_decryption_key(
            SymmetricDefinitionObject::AES_128_CFB,
            EccCurve::NistP256,
        );
        let template = primary(bound().with_decrypt(true), parameters)?;
        let made = context.execute_with_session(Some(AuthSession::Password), |context| {
            context.create_primary(Hierarchy::Owner, template, None, None, None, None)
        });
        if let Some(Code::BadAuth | Code::AuthFail) = made.as_ref().err().and_then(code) {
            bail!("it has an owner password, which VaultSudo cannot give");
        }
        let storage_key = made.context("cannot derive its storage key")?.key_handle;
        // libtss2 has checked that this is the hash of the public key that it will salt with.
        let name = context.tr_get_name(storage_key.into())?;
        let identity = Digest(*name.value().last_chunk().context("its key has no name")?);
        ensure!(
            expected.is_none_or(|expected| expected == identity),
            "it is another TPM, or it has been cleared"
        );
        Ok(Self { context, storage_key, identity })
    }

    /// A session salted to the storage key. Someone on the bus can neither read the secret nor
    /// forge an answer.
    pub fn session(&mut self, kind: SessionType, secret: Secret) -> Result<AuthSession> {
        let (salt, cipher) = (Some(self.storage_key), SymmetricDefinition::AES_128_CFB);
        let session = self.context.start_auth_session(salt, None, None, kind, cipher, SHA256);
        let session = session.context("cannot start a session")?.context("it gave no session")?;
        let (attributes, mask) = SessionAttributesBuilder::new()
            .with_continue_session(true)
            .with_decrypt(secret == Secret::In)
            .with_encrypt(secret == Secret::Out)
            .build();
        self.context.tr_sess_set_attributes(session, attributes, mask)?;
        Ok(session)
    }

    /// Runs a command in a new [`Self::session`], and then frees that.
    pub fn salted<T>(
        &mut self,
        secret: Secret,
        command: impl FnOnce(&mut Context) -> tss_esapi::Result<T>,
    ) -> Result<T> {
        let session = self.session(SessionType::Hmac, secret)?;
        let result = self.context.execute_with_session(Some(session), command)?;
        self.close(session)?;
        Ok(result)
    }

    pub fn close(&mut self, session: AuthSession) -> Result<()> {
        Ok(self.context.flush_context(SessionHandle::from(session).into())?)
    }
}

/// An object that cannot leave this TPM. None has a password, so none needs the lock-out against
/// guessing, which a few power cuts can trip.
pub fn bound() -> ObjectAttributesBuilder {
    ObjectAttributesBuilder::new().with_fixed_tpm(true).with_fixed_parent(true).with_no_da(true)
}

/// The TPM derives the same key from a template each time, so none takes up its storage.
pub fn primary(
    attributes: ObjectAttributesBuilder,
    parameters: PublicEccParametersBuilder,
) -> Result<Public> {
    let attributes =
        attributes.with_sensitive_data_origin(true).with_user_with_auth(true).with_restricted(true);
    Ok(PublicBuilder::new()
        .with_public_algorithm(PublicAlgorithm::Ecc)
        .with_name_hashing_algorithm(SHA256)
        .with_object_attributes(attributes.build()?)
        .with_ecc_parameters(parameters.build()?)
        .with_ecc_unique_identifier(EccPoint::default())
        .build()?)
}

pub fn code(error: &Error) -> Option<Code> {
    match error {
        Error::Tss2Error(code) => code.kind(),
        Error::WrapperError(_) => None,
    }
}
