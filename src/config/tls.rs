//! What TLS for calls and TLS to PostgreSQL share: how a server is verified, and how a client certificate is read.

use std::path::Path;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::{Certificate, TbsCertificate};

use crate::text;

pub fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
    rustls::crypto::ring::default_provider()
}

/// Reads a client certificate and its key. Each file comes with the name of its setting, for messages.
pub(super) fn read_identity(certificate: (&str, &Path), key: (&str, &Path)) -> Result<CertifiedKey, String> {
    let wrong = |(setting, path): (&str, &Path), cause: &str| format!("{setting} {}: {cause}", path.display());
    let read = |file: (&str, &Path)| text::read_file(file.1).map_err(|error| wrong(file, &error.to_string()));
    let chain = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| wrong(certificate, "it must hold whole certificates, in PEM form"))?;
    let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .ok()
        .and_then(|secret| provider().key_provider.load_private_key(secret).ok())
        .ok_or_else(|| wrong(key, "it must hold a private key in PEM form, with no passphrase"))?;
    let certified = CertifiedKey::new(chain, secret);
    // rustls cannot parse a version 1 certificate, which `openssl x509 -req` makes and servers accept.
    if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(wrong(key, &format!("it is not the key of {}", certificate.0)));
    }
    Ok(certified)
}

/// Verifies as rustls does, and also trusts a server whose own certificate is in a `ca_file`. rustls refuses one that is
/// marked as an authority, as those from `openssl req -x509` are.
#[derive(Debug)]
pub struct Verifier {
    roots: RootCertStore,
    /// The certificates of the `ca_file`s.
    named: Vec<CertificateDer<'static>>,
    pub(super) checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(mut roots: RootCertStore, named: Vec<CertificateDer<'static>>) -> Self {
        roots.add_parsable_certificates(named.iter().cloned());
        Self { roots, named, checks_name: true, algorithms: provider().signature_verification_algorithms }
    }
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
        if self.checks_name {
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
