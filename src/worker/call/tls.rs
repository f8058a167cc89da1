//! Decides which servers are trusted, and which certificate they are shown.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_native_certs::ErrorKind;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::{Certificate, TbsCertificate};

use crate::config::TargetTls;
use crate::worker::CannotStart;

pub fn system_roots() -> Result<RootCertStore, CannotStart> {
    let system = rustls_native_certs::load_native_certs();
    for error in &system.errors {
        if matches!(&error.kind, ErrorKind::Io { inner, .. } if CannotStart::is_shortage(inner)) {
            return Err(CannotStart(error.to_string()));
        }
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(system.certs);
    Ok(roots)
}

#[derive(Clone)]
pub struct Configs {
    pub server: Arc<ClientConfig>,
    /// A target's own settings do not apply to a proxy.
    pub proxy: Arc<ClientConfig>,
}

impl Configs {
    pub fn new(system_roots: &RootCertStore, authorities: &[CertificateDer<'static>], target: TargetTls) -> Self {
        let mut server = config(system_roots, [authorities, &target.authorities].concat());
        if let Some(identity) = target.identity {
            server.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        if target.http2 {
            server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        }
        Self { server: Arc::new(server), proxy: Arc::new(config(system_roots, authorities.to_vec())) }
    }
}

fn config(system_roots: &RootCertStore, named: Vec<CertificateDer<'static>>) -> ClientConfig {
    #[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = system_roots.clone();
    roots.add_parsable_certificates(named.iter().cloned());
    let verifier = Verifier { roots, named, algorithms: provider.signature_verification_algorithms };
    ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions of TLS")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth()
}

/// Verifies as rustls does, and also trusts a server whose own certificate is in a `ca_file`. rustls refuses one that is
/// marked as an authority, as those from `openssl req -x509` are.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The certificates of the `ca_file`s.
    named: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        if self.named.iter().any(|named| named == certificate) {
            let fields = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate;
            check_dates(&fields, now)?;
            if is_only_for(&fields, name) {
                return Ok(ServerCertVerified::assertion());
            }
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    let not_before = UnixTime::since_unix_epoch(fields.validity.not_before.to_unix_duration());
    let not_after = UnixTime::since_unix_epoch(fields.validity.not_after.to_unix_duration());
    if now < not_before {
        Err(CertificateError::NotValidYetContext { time: now, not_before })
    } else if now > not_after {
        Err(CertificateError::ExpiredContext { time: now, not_after })
    } else {
        Ok(())
    }
}

/// Whether the certificate has no alternative names, and `name` as its common name.
fn is_only_for(fields: &TbsCertificate, name: &ServerName<'_>) -> bool {
    let has_alternatives = fields.extensions.iter().flatten().any(|it| it.extn_id == rfc5280::ID_CE_SUBJECT_ALT_NAME);
    let mut subject = fields.subject.0.iter().flat_map(|part| part.0.iter());
    !has_alternatives
        && subject.any(|it| it.oid == rfc4519::CN && it.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()))
}
