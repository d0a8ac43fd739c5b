//! TLS for databases. Their clients often encrypt without verifying, and the wire does not say
//! which. So any server is accepted, and only one that verifies gets the session's signature: a
//! client that verifies fails just where it would have.

use std::io;
use std::sync::{Arc, OnceLock};

use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::{CRYPTO, Protocol, Tls, client_config, server_config};

#[derive(Default)]
pub struct Lenient {
    verifier: OnceLock<Option<Arc<WebPkiServerVerifier>>>,
    unvouched: OnceLock<(CertificateDer<'static>, Vec<u8>)>,
}

pub struct Spliced<C, S> {
    pub client: server::TlsStream<C>,
    pub server: client::TlsStream<S>,
    /// The real server's.
    pub certificate: CertificateDer<'static>,
}

impl Tls {
    /// Returns once the client has accepted its certificate. The server has been sent no data.
    pub async fn splice<C, S>(
        &self,
        host: &str,
        protocol: Option<Protocol>,
        client: C,
        server: S,
    ) -> io::Result<Spliced<C, S>>
    where
        C: AsyncRead + AsyncWrite + Unpin,
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(any_server(protocol.clone()));
        let server = connector.connect(name.clone(), server).await?;
        let chain = server.get_ref().1.peer_certificates().and_then(<[_]>::split_first);
        let (certificate, others) = chain.ok_or(io::ErrorKind::InvalidData)?;
        let verifier = self.lenient.verifier.get_or_init(|| {
            WebPkiServerVerifier::builder_with_provider(self.roots().into(), CRYPTO.clone())
                .build()
                .ok()
        });
        let is_verified = verifier.as_ref().is_some_and(|verifier| {
            verifier.verify_server_cert(certificate, others, &name, &[], UnixTime::now()).is_ok()
        });
        let certificate = certificate.clone().into_owned();
        let client = if is_verified {
            self.accept(host, protocol, client).await?
        } else {
            let config = self.lenient.unvouched(protocol).map_err(io::Error::other)?;
            TlsAcceptor::from(config).accept(client).await?
        };
        Ok(Spliced { client, server, certificate })
    }
}

impl Lenient {
    /// With a certificate that names no host, and that nobody trusts.
    fn unvouched(&self, protocol: Option<Protocol>) -> anyhow::Result<Arc<ServerConfig>> {
        let (certificate, key) = match self.unvouched.get() {
            Some(made) => made,
            None => {
                let (key, mut params) = (KeyPair::generate()?, CertificateParams::default());
                let name = "VaultSudo could not verify the real server";
                params.distinguished_name.push(DnType::CommonName, name);
                let certificate = params.self_signed(&key)?.into();
                self.unvouched.get_or_init(|| (certificate, key.serialize_der()))
            }
        };
        server_config(certificate.clone(), key.clone(), protocol)
    }
}

fn any_server(protocol: Option<Protocol>) -> Arc<ClientConfig> {
    let builder =
        client_config().dangerous().with_custom_certificate_verifier(Arc::new(HoldsItsKey));
    let mut config = builder.with_no_client_auth();
    config.resumption = Resumption::disabled();
    config.alpn_protocols.extend(protocol);
    config.into()
}

/// Checks only that the server has its certificate's key. One that cannot be read, as those of
/// X.509 version 1 cannot, passes here and never verifies.
#[derive(Debug)]
struct HoldsItsKey;

impl ServerCertVerifier for HoldsItsKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let known = &CRYPTO.signature_verification_algorithms;
        if_readable(certificate, || verify_tls12_signature(message, certificate, signed, known))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let known = &CRYPTO.signature_verification_algorithms;
        if_readable(certificate, || verify_tls13_signature(message, certificate, signed, known))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        CRYPTO.signature_verification_algorithms.supported_schemes()
    }
}

fn if_readable(
    certificate: &CertificateDer<'_>,
    verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
) -> Result<HandshakeSignatureValid, Error> {
    match ParsedCertificate::try_from(certificate) {
        Ok(_) => verify(),
        Err(_) => Ok(HandshakeSignatureValid::assertion()),
    }
}
