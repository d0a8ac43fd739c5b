//! Ends the session's TLS with its own authority, and verifies the real server in its stead.

mod lenient;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use vaultsudo_common::trust::{AUTHORITY, Trust, system_bundle};

/// How many hosts' certificates are kept.
const MAX_CERTIFICATES: usize = 256;

#[expect(deprecated, reason = "it has no post-quantum key exchange, as docs/http.md says")]
static CRYPTO: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| ring::default_provider().into());

/// A protocol's name in ALPN.
pub type Protocol = Vec<u8>;
/// The host that the gateway answers as, and the protocol that it chooses.
type Guise = (String, Option<Protocol>);

/// Nothing is parsed or made before a connection needs it.
pub struct Tls {
    trust: Trust,
    lenient: lenient::Lenient,
    to_servers: OnceLock<Arc<ClientConfig>>,
    to_clients: Mutex<HashMap<Guise, Arc<ServerConfig>>>,
}

impl Tls {
    pub fn new(trust: Trust) -> Self {
        Self {
            trust,
            lenient: Default::default(),
            to_servers: OnceLock::new(),
            to_clients: Mutex::default(),
        }
    }

    /// Fails unless the server proves that it is `host`, to the system's authorities or the caller's.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        offered: Vec<Protocol>,
        stream: S,
    ) -> io::Result<client::TlsStream<S>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(self.to_servers.get_or_init(|| self.verifier()).clone());
        connector.with_alpn(offered).connect(name, stream).await
    }

    /// Answers the client as `host`.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        chosen: Option<Protocol>,
        stream: S,
    ) -> io::Result<server::TlsStream<S>> {
        let config = self.stand_in(host, chosen).map_err(io::Error::other)?;
        TlsAcceptor::from(config).accept(stream).await
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        for bundle in [&system_bundle()[..], self.trust.roots.as_bytes()] {
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
        }
        roots
    }

    fn verifier(&self) -> Arc<ClientConfig> {
        client_config().with_root_certificates(self.roots()).with_no_client_auth().into()
    }

    fn stand_in(&self, host: &str, chosen: Option<Protocol>) -> anyhow::Result<Arc<ServerConfig>> {
        let (mut made, wanted) = (self.to_clients.lock().unwrap(), (host.to_owned(), chosen));
        if let Some(config) = made.get(&wanted) {
            return Ok(config.clone());
        }
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, AUTHORITY);
        let issuer = Issuer::new(authority, KeyPair::from_pem(&self.trust.key)?);

        let (key, mut params) = (
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
            CertificateParams::new([host.into()])?,
        );
        // A host's name can be longer than a common name may be.
        params.distinguished_name.push(DnType::CommonName, "VaultSudo gateway");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &issuer)?.into();

        let config = server_config(certificate, key.serialize_der(), wanted.1.clone())?;
        if made.len() >= MAX_CERTIFICATES {
            made.clear();
        }
        Ok(made.entry(wanted).or_insert(config).clone())
    }
}

fn client_config() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(CRYPTO.clone());
    builder.with_safe_default_protocol_versions().expect("ring has these")
}

fn server_config(
    certificate: CertificateDer<'static>,
    key: Vec<u8>,
    protocol: Option<Protocol>,
) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(CRYPTO.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivatePkcs8KeyDer::from(key).into())?;
    config.alpn_protocols.extend(protocol);
    Ok(config.into())
}
