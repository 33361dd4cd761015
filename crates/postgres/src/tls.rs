//! How far a server's certificate is believed.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::BadAddress;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Issuer,
    /// The issuer too.
    Name,
}

#[derive(Clone)]
pub struct Tls {
    pub check: Check,
    /// With none, the machine's.
    pub roots: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

fn unreadable(file: &Path, cause: impl std::fmt::Display) -> BadAddress {
    BadAddress(format!("cannot read {} as PEM: {cause}", file.display()))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, BadAddress> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(|e| unreadable(file, e))?;
    if found.is_empty() { Err(unreadable(file, "it holds no certificate")) } else { Ok(found) }
}

impl Tls {
    pub fn connector(&self) -> Result<MakeRustlsConnect, BadAddress> {
        let (provider, refuse) =
            (Arc::new(aws_lc_rs::default_provider()), |error: Error| BadAddress(error.to_string()));
        let verifier: Arc<dyn ServerCertVerifier> = match (self.check, self.roots.as_deref()) {
            (Check::Name, None) => {
                Arc::new(rustls_platform_verifier::Verifier::new(Arc::clone(&provider)).map_err(refuse)?)
            }
            (check, file) => {
                let given = file.filter(|_| check != Check::Nothing).map(certificates).transpose()?.unwrap_or_default();
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(given.iter().cloned());
                Arc::new(Verifier { check, given, roots, algorithms: provider.signature_verification_algorithms })
            }
        };
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(refuse)?;
        let config = config.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
                config.with_client_auth_cert(certificates(certificate)?, key).map_err(refuse)?
            }
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    given: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        // A self-signed certificate is its own root, which rustls does not allow of a chain.
        if self.check != Check::Nothing && !self.given.iter().any(|given| given[..] == own[..]) {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
        }
        if self.check == Check::Name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
