//! A server's secrets, and how a client comes to trust its certificate.

use std::{fmt, path::Path, str::FromStr, sync::Arc};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use cinnabar_os::file;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const MAX_PEM_BYTES: u64 = 4 * 1024 * 1024;

fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn new_token() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("the system gives no random numbers")?;
    Ok(format!("cinnabar-{}", hex(&bytes)))
}

fn read(path: &Path) -> Result<String> {
    file::read_text(path, MAX_PEM_BYTES).with_context(|| format!("cannot read {}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!all.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(all)
}

/// The SHA-256 of a certificate, in hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fingerprint(String);

impl Fingerprint {
    fn of(certificate: &[u8]) -> Self {
        Self(hex(digest(&SHA256, certificate).as_ref()))
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// As `serve` prints it, or as OpenSSL does.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.trim().to_lowercase().trim_start_matches("sha256:").replace(':', "");
        let is_whole = digits.len() == 64 && digits.chars().all(|digit| digit.is_ascii_hexdigit());
        is_whole.then_some(Self(digits)).ok_or("it takes the 64 hexadecimal digits that `cinnabar serve` prints")
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

pub struct Identity {
    pub(crate) acceptor: TlsAcceptor,
    pub fingerprint: Fingerprint,
}

impl Identity {
    pub fn read(chain: &Path, key: &Path) -> Result<Self> {
        let (chain, secret) = (certificates(chain)?, PrivateKeyDer::from_pem_slice(read(key)?.as_bytes()).ok());
        let secret =
            secret.with_context(|| format!("{} holds no unencrypted private key in PEM form", key.display()))?;
        let fingerprint = Fingerprint::of(&chain[0]);
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let config = config.with_no_client_auth().with_single_cert(chain, secret);
        let config = config.with_context(|| format!("the key in {} does not suit the certificate", key.display()))?;
        Ok(Self { acceptor: Arc::new(config).into(), fingerprint })
    }

    /// The self-signed one in `folder`, which is made on first use.
    pub fn own(folder: &Path) -> Result<Self> {
        let path = folder.join("identity.pem");
        if !path.exists() {
            let made = rcgen::generate_simple_self_signed(["cinnabar".to_owned()])?;
            let both = made.cert.pem() + &made.signing_key.serialize_pem();
            file::create_private_dir(folder)
                .and_then(|()| file::put_private(&path, both.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Self::read(&path, &path)
    }
}

pub enum Trust {
    /// The platform's roots. On loopback there is no TLS.
    Platform,
    Authority(Arc<RootCertStore>),
    Pinned(Fingerprint),
}

impl Trust {
    pub fn authority(path: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        let (added, _) = roots.add_parsable_certificates(certificates(path)?);
        ensure!(added > 0, "{} holds no certificate that can be used", path.display());
        Ok(Self::Authority(Arc::new(roots)))
    }

    pub(crate) fn connector(&self) -> Result<TlsConnector> {
        let verifier: Arc<dyn ServerCertVerifier> = match self {
            Self::Platform => Arc::new(
                rustls_platform_verifier::Verifier::new(provider())
                    .context("this machine has no root certificates; give --fingerprint or --ca")?,
            ),
            Self::Authority(roots) => {
                WebPkiServerVerifier::builder_with_provider(Arc::clone(roots), provider()).build()?
            }
            Self::Pinned(fingerprint) => Arc::new(Pin(fingerprint.clone(), provider())),
        };
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()).into())
    }

    pub(crate) fn distrust(&self, why: &CertificateError) -> String {
        match self {
            Self::Pinned(_) => {
                "its certificate is not the one that --fingerprint names; compare what `cinnabar serve` printed"
                    .to_owned()
            }
            _ => format!(
                "its certificate is not trusted ({why}); give the --fingerprint that `cinnabar serve` printed, or the right --ca"
            ),
        }
    }
}

/// Trusts one certificate, whatever its names and dates, from whoever has its key.
#[derive(Debug)]
struct Pin(Fingerprint, Arc<CryptoProvider>);

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match Fingerprint::of(certificate) == self.0 {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.1.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.1.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.signature_verification_algorithms.supported_schemes()
    }
}
